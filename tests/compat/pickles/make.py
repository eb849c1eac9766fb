"""Made the pickles beside it, with scikit-learn 1.2.1 and NumPy 1 on Python 3.11."""

import pickle
from pathlib import Path

import joblib
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

texts = ["the film was good", "the film was fine", "the film was great", "awful", "film awful"]
pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(texts, [1, 1, 1, 0, 0])
Path("text.pkl").write_bytes(pickle.dumps(pipeline))
joblib.dump(pipeline, "text.joblib", compress=3)
joblib.dump(DecisionTreeClassifier().fit([[0], [1]], [0, 1]), "tree.joblib")
print(pipeline.predict_proba(["the film was awful"]))
