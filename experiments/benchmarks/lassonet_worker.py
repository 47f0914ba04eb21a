"""LassoNet's cross-validated path, in a Python of its own: lassonet_worker.py DATA.npz HIDDEN

It prints the seconds, the held-out error and the features kept, as JSON.
"""

import json
import sys
import time

import numpy as np

if __name__ == "__main__":
    from lassonet import LassoNetRegressorCV

    data = np.load(sys.argv[1])
    model = LassoNetRegressorCV(hidden_dims=(int(sys.argv[2]),), cv=5, random_state=0, torch_seed=0, verbose=0)
    began = time.perf_counter()
    model.fit(data["X"], data["y"])
    seconds = time.perf_counter() - began
    error = np.mean((np.ravel(model.predict(data["X_new"])) - data["y_new"]) ** 2)
    print(json.dumps([seconds, float(error), np.flatnonzero(model.best_selected_).tolist()]))
