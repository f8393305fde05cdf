"""Classify handwritten digits. Nothing here is Aliquot's.

    mlflow run . --backend aliquot --backend-config '{"gpu": 0.25}' -P strength=0.5

The data is scikit-learn's copy of the UCI set "Optical Recognition of Handwritten Digits"
(E. Alpaydin and C. Kaynak, CC BY 4.0).
"""

import sys

import mlflow
import sklearn
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

images, labels = load_digits(return_X_y=True)
train, test, train_labels, test_labels = train_test_split(images, labels, random_state=0)
model = LogisticRegression(C=1 / float(sys.argv[1]), max_iter=1000).fit(train, train_labels)

mlflow.log_metric("accuracy", model.score(test, test_labels))
requirements = [f"scikit-learn=={sklearn.__version__}"]
mlflow.sklearn.log_model(model, name="model", pip_requirements=requirements)
