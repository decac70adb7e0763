"""Cluster documents by TF-IDF and, with --embeddings, also by sentence embeddings.

The documents are the function docstrings of four SciPy subpackages. The embeddings require
`pip install onnxruntime "tokenizers>=1" huggingface-hub`, and download a model of 90 MB.
"""

import inspect
import sys

import numpy as np
from scipy import linalg, ndimage, signal, stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

from dfcm import FuzzyCMeans

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"

names, texts, true_classes = [], [], []
for package in (linalg, ndimage, signal, stats):
    for name, function in inspect.getmembers(package, inspect.isfunction):
        if text := inspect.getdoc(function):
            names.append(f"{package.__name__}.{name}")
            texts.append(text.split("\nExamples\n")[0])
            true_classes.append(package.__name__)


def print_evaluation(model: FuzzyCMeans) -> None:
    score = adjusted_rand_score(true_classes, model.labels_)
    print(f"  m = {model.m_:g}; adjusted Rand index with the subpackages: {score:.2f}")
    ambiguous = np.argsort(model.memberships_.max(axis=1))[:3]
    print(f"  most ambiguous documents: {', '.join(names[i] for i in ambiguous)}")


def compute_embeddings(texts: list[str]) -> np.ndarray:
    """Mean-pool each text's token vectors, as sentence-transformers does."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    session = InferenceSession(hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json"))
    vectors = []
    for encoding in map(tokenizer.compile().encode, texts):
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]])  # without padding
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0))
    return np.array(vectors)


vectorizer = TfidfVectorizer(stop_words="english", min_df=3, max_df=0.3, sublinear_tf=True)
X = vectorizer.fit_transform(texts)  # dfcm does not densify sparse input
model = FuzzyCMeans(4, metric="cosine").fit(X, terms=vectorizer.get_feature_names_out())
print(f"{X.shape[0]} documents by TF-IDF, with {X.shape[1]:,} terms")
for size, terms in zip(model.summary_["sizes"], model.summary_["top_terms"], strict=True):
    print(f"  {size:3} documents: {', '.join(terms[:6])}")
print_evaluation(model)

if "--embeddings" in sys.argv:
    print("The same documents by embeddings")
    print_evaluation(FuzzyCMeans(4, metric="cosine").fit(compute_embeddings(texts)))
