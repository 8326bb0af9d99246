"""Finds a model's folder, on disk or on the Hugging Face hub."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from nimble_core.errors import ModelError, first_line

# Never code or pickles, and no second copy of the weights in another format. The numbered folders that are
# fetched hold sentence-transformers' modules.
MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
_FILES: dict[str, Any] = {"allow_patterns": MODEL_FILES, "ignore_patterns": ["[!0-9]*/*", "consolidated*"]}


def locate(name: str, revision: str | None) -> tuple[Path, str | None]:
    """Return the folder for a path or hub id, and its revision: for a hub model, the commit.

    Without a revision, a hub model that is already downloaded is used as it is, so its answers do not change.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path.resolve(), revision
    if path.is_file():
        raise ModelError(f"Model {name!r} is a file. Give the folder that holds config.json and the weights.")
    if name.startswith((".", "~")) or path.is_absolute() or name.count("/") > 1 or not name:
        raise ModelError(f"Model {name!r} was not found: there is no such folder.")

    from huggingface_hub import errors, snapshot_download

    if revision is None or re.fullmatch("[0-9a-f]{40}", revision):  # a commit never changes
        with suppress(OSError, ValueError):
            path = Path(snapshot_download(name, revision=revision, local_files_only=True, **_FILES))
            has_modules = any(path.glob("[0-9]*/config.json")) or not (path / "modules.json").exists()
            if any(path.glob("*.safetensors")) and any(path.glob("tokenizer*")) and has_modules:
                return path, path.name
    try:
        path = Path(snapshot_download(name, revision=revision, **_FILES))
    except errors.GatedRepoError:
        raise ModelError(f"Model {name!r} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise ModelError(f"Model {name!r} has no revision {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelError(f"Model {name!r} was not found: it is neither a folder nor a model on the hub.") from None
    except Exception as error:
        cause = first_line(error)
        raise ModelError(
            f"Model {name!r} was not found: it is not a folder, and fetching it failed ({cause})"
        ) from error
    return path, path.name
