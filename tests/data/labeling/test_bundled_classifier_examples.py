"""The bundled emotion classifier on one unambiguous sentence for each label."""

from emojax.data.labeling.bundled_classifier import load_bundled_classifier
from emojax.text.tokenizer import tokenize

TEXTS_BY_EMOTION = {
    "anger": "I hate this stupid thing",
    "disgust": "That is disgusting",
    "fear": "I am so scared",
    "happy": "Thanks, I am so glad",
    "like": "I love it",
    "other": "The bus comes at six",
    "sad": "I am so sorry, that is sad",
    "surprise": "Wow, I am surprised",
}


def test_bundled_classifier_predicts_emotion_of_unambiguous_sentences():
    classifier = load_bundled_classifier()
    probabilities = classifier.predict_probabilities([tokenize(text) for text in TEXTS_BY_EMOTION.values()])
    assert [classifier.labels[label_id] for label_id in probabilities.argmax(axis=1)] == list(TEXTS_BY_EMOTION)
