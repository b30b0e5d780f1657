"""The results and claims of the ME-VRPG and E-SCBA papers."""

from paper.claims import Claim, Paper

BASELINES_WITHOUT_EMOTION = ("seq2seq", "pointer_generator", "ta_seq2seq", "vrnn")
BASELINES_WITH_EMOTION = ("e_seq2seq", "e_pointer_generator", "ecm", "emods", "mojitalk")
ABLATIONS = ("me_vrpg_no_emotion", "me_vrpg_no_latent", "e_vrpg")

_TABLE_4_METRICS = ("ppl", "embedding_average", "dist1", "dist2", "entropy", "emotion_accuracy", "entity_rate", "oovs")
_TABLE_4_METRICS_WITHOUT_DIST1 = tuple(metric for metric in _TABLE_4_METRICS if metric != "dist1")
_COPY_METRICS = ("entropy", "entity_rate", "trigger_rate")
_LATENT_METRICS = ("ppl", "embedding_average", "dist2")
_TRIGGER_METRICS = ("dist2", "trigger_rate")

ME_VRPG = Paper(
    model="me_vrpg",
    metrics=_TABLE_4_METRICS,
    reported_values={  # Tables 4 and 5, on the MED corpus
        "seq2seq": (75.21, 0.672, 0.011, 0.045, 7.86, 0.287, 0.084, 0),
        "pointer_generator": (63.78, 0.689, 0.025, 0.113, 8.21, 0.324, 0.129, 546),
        "ta_seq2seq": (59.24, 0.693, 0.018, 0.119, 8.23, 0.321, 0.131, 0),
        "vrnn": (45.21, 0.710, 0.016, 0.126, 8.29, 0.318, 0.137, 0),
        "vrpg": (30.93, 0.721, 0.021, 0.150, 8.64, 0.337, 0.158, 689),
        "e_seq2seq": (73.14, 0.685, 0.012, 0.054, 7.88, 0.583, 0.085, 0),
        "e_pointer_generator": (62.36, 0.693, 0.026, 0.114, 8.24, 0.654, 0.131, 571),
        "ecm": (73.16, 0.692, 0.014, 0.061, 7.94, 0.661, 0.098, 0),
        "emods": (68.32, 0.698, 0.016, 0.065, 7.96, 0.669, 0.102, 0),
        "mojitalk": (47.61, 0.707, 0.023, 0.110, 8.14, 0.656, 0.126, 0),
        "me_vrpg": (28.82, 0.731, 0.032, 0.167, 8.82, 0.698, 0.187, 731),
        "me_vrpg_no_emotion": (29.14, 0.728, 0.029, 0.157, 8.79, 0.563, 0.185, 718),
        "me_vrpg_no_latent": (60.52, 0.695, 0.027, 0.119, 8.26, 0.677, 0.134, 605),
        "e_vrpg": (29.17, 0.723, 0.028, 0.151, 8.76, 0.664, 0.182, 706),
    },
    claims=[  # sections 4.3 to 4.5
        Claim("Copying adds information", "pointer_generator", ["seq2seq"], _COPY_METRICS),
        Claim("Copying adds information", "e_pointer_generator", ["e_seq2seq"], _COPY_METRICS),
        Claim("Topics miss triggers", "vrpg", ["ta_seq2seq"], ["trigger_rate"]),
        Claim("Latent variables help", "vrnn", ["seq2seq"], _LATENT_METRICS),
        Claim("Latent variables help", "vrpg", ["pointer_generator"], _LATENT_METRICS),
        Claim("Best without emotion", "vrpg", BASELINES_WITHOUT_EMOTION, _TABLE_4_METRICS_WITHOUT_DIST1),
        Claim("The embedding controls emotion", "e_pointer_generator", ["pointer_generator"], ["emotion_accuracy"]),
        Claim("Best with emotion", "me_vrpg", BASELINES_WITH_EMOTION, _TABLE_4_METRICS),
        Claim("More diverse triggers", "me_vrpg", ["ecm"], _TRIGGER_METRICS),
        Claim("More diverse triggers", "me_vrpg", ["emods"], _TRIGGER_METRICS),
        Claim("More diverse triggers", "me_vrpg", ["mojitalk"], _TRIGGER_METRICS),
        Claim("Ablation", "me_vrpg", ["me_vrpg_no_emotion"], ["emotion_accuracy"]),
        Claim("Ablation", "me_vrpg", ["me_vrpg_no_latent"], ["embedding_average", "dist2", "emotion_accuracy"]),
        Claim("Ablation", "me_vrpg", ["e_vrpg"], ["emotion_accuracy"]),
    ],
)

_TABLE_2_METRICS = ("greedy_matching", "embedding_average", "vector_extrema", "dist1", "dist2")

E_SCBA = Paper(
    model="e_scba",
    metrics=_TABLE_2_METRICS,
    reported_values={  # Table 2, on NLPCC2017
        "seq2seq": (0.297, 0.382, 0.284, 0.086, 0.212),
        "s2s_stw": (0.328, 0.433, 0.327, 0.135, 0.343),
        "s2s_sew": (0.322, 0.421, 0.319, 0.146, 0.364),
        "s2s_aw": (0.363, 0.485, 0.352, 0.162, 0.417),
        "e_scba": (0.405, 0.553, 0.395, 0.218, 0.582),
    },
    claims=[
        Claim("Better than seq2seq", "e_scba", ["seq2seq"], _TABLE_2_METRICS),
        Claim("Two keywords outperform one", "e_scba", ["s2s_stw", "s2s_sew", "s2s_aw"], _TABLE_2_METRICS),
        Claim("Asynchronous outperforms synchronous", "s2s_aw", ["s2s_stw", "s2s_sew"], _TABLE_2_METRICS),
        Claim("More fluent (human-rated in the paper)", "e_scba", ["seq2seq"], ["fluency"]),
    ],
)
