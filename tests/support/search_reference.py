"""One tree of EfficientZero's search, or of Gumbel search, in plain Python.

A model maps a path of actions to (reward, value, logits). Nothing here knows of value prefixes.
"""

import math

import numpy as np


def softmax(logits):
    weights = np.exp(np.array(logits) - max(logits))
    return weights / weights.sum()


class Tree:
    def __init__(self, model, gamma, legal, root_prior=None):
        self.model, self.gamma, self.legal = model, gamma, np.flatnonzero(legal).tolist()
        _, value, logits = model(())
        prior = softmax(np.where(legal, logits, -np.inf)) if root_prior is None else root_prior
        self.returns, self.priors = {(): [value]}, {(): prior}

    def actions(self, path):
        return range(len(self.priors[path])) if path else self.legal

    def visits(self, path):
        return len(self.returns.get(path, ()))

    def q(self, path):
        return self.model(path)[0] + self.gamma * np.mean(self.returns[path])

    def normalized(self, q):
        qs = [self.q(path) for path in self.returns if path]
        if qs and max(qs) > min(qs):
            q = (q - min(qs)) / max(max(qs) - min(qs), 0.01)
        return min(max(q, 0), 1)

    def visited(self, path):
        return [a for a in self.actions(path) if self.visits((*path, a))]

    def scores(self, path):
        """pUCT's, by action."""
        total = sum(self.visits((*path, a)) for a in self.actions(path))
        factor = math.sqrt(total) * (1.25 + math.log((total + 19653) / 19652))
        return {
            a: self.normalized(self.q(child) if self.visits(child) else self.mean_q(path))
            + self.priors[path][a] * factor / (1 + self.visits(child))
            for a in self.actions(path)
            for child in [(*path, a)]
        }

    def mean_q(self, path):
        qs = [self.q((*path, a)) for a in self.visited(path)]
        qs += [self.mean_q(path[:-1])] if path else []
        return np.mean(qs) if qs else 0

    def follow(self, path):
        """Simulates this path, which must take a best action at every node: ties go any way."""
        assert path not in self.returns
        for depth, action in enumerate(path):
            scores = self.scores(path[:depth])
            assert scores[action] > max(scores.values()) - 2e-4, (path, depth, scores)
        _, value, logits = self.model(path)
        self.priors[path] = softmax(logits)
        for depth in range(len(path), -1, -1):
            self.returns.setdefault(path[:depth], []).append(value)
            value = self.model(path[:depth])[0] + self.gamma * value

    def root_visits(self):
        return [self.visits((a,)) for a in range(len(self.priors[()]))]


class GumbelTree(Tree):
    """Without noise. The root's candidates are halved in rounds, as in Danihelka et al. (2022)."""

    def __init__(self, model, gamma, legal, candidates, simulations, scale):
        super().__init__(model, gamma, legal)
        self.scale, self.simulations = scale, simulations
        self.candidates = sorted(self.legal, key=lambda a: -self.priors[()][a])[:candidates]
        self.rounds, self.goal = max(1, math.ceil(math.log2(len(self.candidates)))), 0

    def improved_logits(self, path):
        prior, visited = self.priors[path], self.visited(path)
        counts = [self.visits((*path, a)) for a in range(len(prior))]
        mean = sum(prior[a] * self.q((*path, a)) for a in visited) / (sum(prior[visited]) or 1)
        mixed = (self.model(path)[1] + sum(counts) * mean) / (1 + sum(counts))
        completed = [self.q((*path, a)) if a in visited else mixed for a in range(len(prior))]
        sigma = (50 + max(counts)) * self.scale * np.array(list(map(self.normalized, completed)))
        with np.errstate(divide="ignore"):
            return np.log(prior) + sigma

    def scores(self, path):
        logits = self.improved_logits(path)
        if path:
            counts = np.array([self.visits((*path, a)) for a in self.actions(path)])
            return dict(enumerate(softmax(logits) - counts / (1 + counts.sum())))
        fewest = min(self.visits((a,)) for a in self.candidates)
        if fewest == self.goal:
            if self.goal and len(self.candidates) > 2:
                kept = max(2, len(self.candidates) // 2)
                self.halving_to = kept  # the best of them take the next visits, one by one
            size = getattr(self, "halving_to", len(self.candidates))
            self.goal += max(1, self.simulations // (self.rounds * size))
            self.base = fewest
        ahead = [a for a in self.candidates if self.visits((a,)) > self.base]
        if len(ahead) == getattr(self, "halving_to", None):
            self.candidates = ahead
            del self.halving_to
            return self.scores(path)
        return {a: logits[a] for a in self.candidates if self.visits((a,)) == fewest}
