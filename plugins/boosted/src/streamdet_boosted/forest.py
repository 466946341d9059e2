"""Reads and evaluates LightGBM's model text in numpy.

A saved model may come from anywhere, and LightGBM's native reader trusts its input. Here every index is
checked and every walk ends, so the worst that a damaged model can do is raise ValueError.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

BLOCK = 2**14  # Pairs of a sample and a tree walked at once.
MAX_DEPTH = 32


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end. A leaf is its own child, so all walks can take `depth` steps."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: (
        np.ndarray
    )  # Node i goes to children[2 i] if x[feature] <= threshold, else to children[2 i + 1].
    value: np.ndarray
    depth: int
    features: int

    @classmethod
    def parse(cls, text: str) -> Self:
        header, *trees = map(_fields, text[: text.index("end of trees")].split("\nTree="))
        if not trees:
            raise ValueError("there are no trees")
        features = int(header["max_feature_idx"]) + 1
        feature, threshold, children, value = zip(*(_nodes(tree, features) for tree in trees), strict=True)
        roots = np.cumsum([0, *map(len, value[:-1])])
        links = np.concatenate([local + root for local, root in zip(children, roots, strict=True)])
        reached, depth = roots, 0
        while len(reached := reached[links[reached, 0] != reached]):
            reached, depth = np.unique(links[reached]), depth + 1
            if depth > MAX_DEPTH:
                raise ValueError("a tree is too deep")
        joined = np.concatenate
        return cls(roots, joined(feature), joined(threshold), links.ravel(), joined(value), depth, features)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """The sum over the trees of the leaf that each row reaches."""
        if X.shape[1] != self.features:
            raise ValueError(f"the trees are for {self.features} features, not {X.shape[1]}")
        sums = np.empty(len(X))
        step = max(1, BLOCK // len(self.roots))
        for start in range(0, len(X), step):
            block = X[start : start + step].ravel()
            row = np.arange(0, len(block), self.features)[:, None]
            node = np.broadcast_to(self.roots, (len(row), len(self.roots)))
            for _ in range(self.depth):
                right = block.take(row + self.feature.take(node)) > self.threshold.take(node)
                node = self.children.take(2 * node + right)
            sums[start : start + step] = self.value.take(node).sum(axis=1)
        return sums


def _fields(section: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in section.splitlines() if "=" in line)


def _nodes(tree: dict[str, str], features: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One tree's splits and then its leaves: feature, threshold, children (n, 2) and value."""
    leaves = int(tree["num_leaves"])
    splits = leaves - 1

    def column(name: str, dtype: type, length: int = splits) -> np.ndarray:
        values = np.array(tree[name].split(), dtype)
        if len(values) != length or not np.isfinite(values).all():
            raise ValueError(f"a tree's {name} is not {length} numbers")
        return values

    feature = column("split_feature", np.intp)
    child = np.column_stack([column("left_child", np.intp), column("right_child", np.intp)])  # ~i is leaf i.
    later_split = (child > np.arange(splits)[:, None]) & (child < splits)
    leaf = (child < 0) & (child >= -leaves)
    if not ((later_split | leaf).all() and ((feature >= 0) & (feature < features)).all()):
        raise ValueError("a split points outside its tree or its features")
    if tree["is_linear"] != "0" or not np.isin(column("decision_type", np.intp), (0, 2)).all():
        raise ValueError("a tree has more than plain numeric splits")
    itself = np.repeat(splits + np.arange(leaves), 2).reshape(-1, 2)
    return (
        np.pad(feature, (0, leaves)),
        np.pad(column("threshold", float), (0, leaves)),
        np.concatenate([np.where(leaf, splits + ~child, child), itself]),
        np.pad(column("leaf_value", float, leaves), (splits, 0)),
    )
