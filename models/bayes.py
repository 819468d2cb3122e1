"""Naive Bayes over mixed features, as in Weka: a Gaussian fits a rare binary feature poorly."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.preprocessing import StandardScaler

from roadword.node.roads.network import Floats

UNIFORM_PRIOR = (0.5, 0.5)  # `decision_function` adds the class prior once


class NaiveBayes(BaseEstimator):  # type: ignore[misc]
    def fit(self, matrix: Floats, classes: NDArray[np.int64], sample_weight: Floats | None = None) -> Self:
        """Fit a Bernoulli model to the 0/1 columns of `matrix`, and a Gaussian to other non-constant ones."""
        is_varying = np.ptp(matrix, axis=0) > 0
        self.binary_mask = is_varying & np.isin(matrix, (0, 1)).all(axis=0)
        self.continuous_mask = is_varying & ~self.binary_mask
        self.prior_log_odds = float(np.diff(np.log(np.bincount(classes, sample_weight))).item())
        if self.binary_mask.any():
            self.bernoulli_nb = BernoulliNB(class_prior=UNIFORM_PRIOR)
            self.bernoulli_nb.fit(matrix[:, self.binary_mask], classes, sample_weight)
        if self.continuous_mask.any():
            self.scaler = StandardScaler()  # var_smoothing is relative to the largest variance
            scaled = self.scaler.fit_transform(matrix[:, self.continuous_mask])
            self.gaussian_nb = GaussianNB(priors=UNIFORM_PRIOR, var_smoothing=1e-3)
            self.gaussian_nb.fit(scaled, classes, sample_weight)
        return self

    def decision_function(self, matrix: Floats) -> Floats:
        """Return the log-odds of class 1 for each row of `matrix`."""
        log_likelihoods = np.zeros((len(matrix), 2))
        if self.binary_mask.any():
            log_likelihoods += self.bernoulli_nb.predict_joint_log_proba(matrix[:, self.binary_mask])
        if self.continuous_mask.any():
            scaled = self.scaler.transform(matrix[:, self.continuous_mask])
            log_likelihoods += self.gaussian_nb.predict_joint_log_proba(scaled)
        return log_likelihoods[:, 1] - log_likelihoods[:, 0] + self.prior_log_odds
