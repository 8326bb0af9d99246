"""A table that is sent in a request."""

from pathlib import Path

from pydantic import Base64Bytes, BaseModel, Field


class Upload(BaseModel):
    # Workbooks and Parquet are compressed inside, where the limit on a body's size would not hold.
    name: str = Field(pattern=r"\.([cC][sS][vV]|[tT][sS][vV]|[jJ][sS][oO][nN][lL])$", examples=["tickets.csv"])
    content: Base64Bytes = Field(examples=["dGV4dApNeSBwYXJjZWwgbmV2ZXIgY2FtZS4K"])
    text_column: str | None = Field(None, pattern=r"^[^\x00]*$", max_length=1000)
    encoding: str | None = Field(None, pattern=r"^[\w.-]{1,40}$")

    def save(self, folder: Path) -> Path:
        """Write it under a name of our own."""
        file = folder / f"data.{self.name.rpartition('.')[2].lower()}"
        file.write_bytes(self.content)
        return file
