"""Reading a JSON value as a corpus."""

import json

from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_files import read_json_dialogues
from emojax.io.input_files import InputFile
from tests.support.files import write_file


def read_json(directory, document, file_name="a.json", **settings):
    """Saves `document` in `directory`, and returns its dialogues and the `ReaderContext` with `settings`."""
    reader_context = ReaderContext(**settings)
    input_file = InputFile.from_path(write_file(directory, file_name, json.dumps(document)))
    return list(read_json_dialogues(input_file, reader_context)), reader_context


def get_texts(dialogues):
    """Returns the text of each turn of each of `dialogues`."""
    return [[turn.text for turn in dialogue.turns] for dialogue in dialogues]
