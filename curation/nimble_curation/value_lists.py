"""Lists of values that a source can name."""


def _list(words: str) -> list[str]:
    return words.split()


VALUE_LISTS = {
    "person": _list(
        "Ana Bilal Chen Dara Elif Femi Greta Hugo Imani Jonas Kavya Liam Mei Nadia Omar Priya Quinn Rosa Sven Tariq "
        "Uma Victor Wanda Ximena Yusuf Zoe Amara Boris Carmen Dmitri Esther Farid Gwen Hana Ivan Jade Kofi Lucia "
        "Marco Noor Olga Pablo Ruth Samir Tessa Vera Walter Yara"
    ),
    "city": _list(
        "Accra Athens Bergen Bogota Boston Cairo Denver Dublin Geneva Hanoi Kyoto Lagos Leeds Lima Lisbon Lyon Madrid "
        "Manila Milan Mumbai Nairobi Osaka Oslo Perth Porto Prague Quito Riga Seoul Tunis Turin Vienna"
    ),
    "country": _list(
        "Austria Brazil Canada Chile Denmark Egypt Finland France Ghana Greece India Ireland Italy Japan Kenya Mexico "
        "Morocco Nepal Norway Peru Poland Portugal Spain Sweden Thailand Vietnam"
    ),
    "colour": _list("red orange yellow green blue purple pink brown black white grey silver"),
    "weekday": _list("Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
    "month": _list("January February March April May June July August September October November December"),
}
