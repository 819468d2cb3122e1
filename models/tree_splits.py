"""Compares the split thresholds of an ONNX tree ensemble with scikit-learn's, through predictions only."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, helper

from roadword.models.estimators import FittedModel, Matrix


def generate_split_probes(ensemble: NodeProto, matrix: Matrix) -> Iterator[tuple[int, Matrix]]:
    """Yield the node index and three probe rows for each split of `ensemble` that a row of `matrix` reaches.

    The probes are that row with the split's feature one float32 step below, at, and one step above the
    threshold.
    """
    nodes = {
        item.name.removeprefix("nodes_"): helper.get_attribute_value(item) for item in ensemble.attribute
    }
    # skl2onnx lists each tree's nodes contiguously, in id order.
    stack = [(root, root, np.arange(len(matrix))) for root in np.flatnonzero(np.equal(nodes["nodeids"], 0))]
    while stack:
        root, index, rows = stack.pop()
        if nodes["modes"][index] == b"LEAF" or not len(rows):
            continue
        feature, threshold = nodes["featureids"][index], np.float32(nodes["values"][index])
        probes = matrix[rows[[0, 0, 0]]]
        probes[:, feature] = np.nextafter(threshold, np.array([-np.inf, threshold, np.inf], np.float32))
        yield int(index), probes
        goes_left = matrix[rows, feature] <= threshold
        stack.append((root, root + nodes["truenodeids"][index], rows[goes_left]))
        stack.append((root, root + nodes["falsenodeids"][index], rows[~goes_left]))


def round_thresholds_down(ensemble: NodeProto, model: FittedModel, matrix: Matrix) -> None:
    """Lower by one float32 step each threshold of `ensemble` that skl2onnx rounded up from `model`'s float64.

    A threshold was rounded up if the logit changes between the preceding float32 and the threshold itself.
    `matrix` must be the training set, so that every split is reached.
    """
    [thresholds] = (item.floats for item in ensemble.attribute if item.name == "nodes_values")
    if splits := list(generate_split_probes(ensemble, matrix)):
        logits = model.predict_logits(np.concatenate([probes for _, probes in splits])).reshape(-1, 3)
        for (index, _), (below, equal, _) in zip(splits, logits, strict=True):
            if below != equal:
                thresholds[index] = np.nextafter(np.float32(thresholds[index]), np.float32(-np.inf))
