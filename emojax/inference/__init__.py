"""Generates and scores replies with a trained model: text in, text out.

`responder.py` is the public interface. A request passes through these modules in order:

    request_building.py   Tokenizes and validates the user's arguments
    request_encoding.py   Converts requests to arrays of ids
    search_runner.py      Runs the model's compiled search on the devices
    reranking.py          Orders the candidates and selects the n best
    reply.py              Converts a candidate to text

`reply_generator.py` batches the requests and calls the last four. `generation_config.py` holds the options, and
`keyword_requests.py` holds all that is specific to keyword models.
"""
