"""ReBeL's subgames on Liar's Dice with one die, in plain Python, with the papers' discounts."""

import numpy as np

FLOOR = 1e-80


def normal(weights):
    return (weights + FLOOR) / (weights + FLOOR).sum()


class Subgame:
    """A node is the tuple of actions since the root. Arrays are [actions, hands] or [hands]."""

    def __init__(self, faces, method, depth, network, bid=-1, player=0, beliefs=None):
        self.faces, self.method, self.depth, self.network = faces, method, depth, network
        self.bid, self.player, self.liar = bid, player, 2 * faces
        self.beliefs = np.full((2, faces), 1 / faces) if beliefs is None else beliefs
        self.nodes = list(self._decisions(()))
        self.current = {
            n: np.full((len(self.legal(n)), faces), 1 / len(self.legal(n))) for n in self.nodes
        }
        self.sums = {
            n: self.reach(n, self.current)[self.actor(n)] * self.current[n] for n in self.nodes
        }
        self.regrets = {node: 0 * rows for node, rows in self.current.items()}
        self.means, self.iterations = np.zeros((2, faces)), 0

    def _decisions(self, node):
        if self.liar not in node and len(node) < self.depth:
            yield node
            for action in self.legal(node):
                yield from self._decisions((*node, action))

    def last_bid(self, node):
        return max([self.bid, *(action for action in node if action != self.liar)])

    def legal(self, node):
        return range(self.last_bid(node) + 1, self.liar + (self.last_bid(node) >= 0))

    def actor(self, node):
        return (self.player + len(node)) % 2

    def reach(self, node, strategy):
        reach = self.beliefs.copy()
        for length, action in enumerate(node):
            before = node[:length]
            reach[self.actor(before)] *= strategy[before][self.legal(before).index(action)]
        return reach

    def query(self, node, player, strategy):
        bid = np.arange(self.liar + 1) == self.last_bid(node)
        beliefs = map(normal, self.reach(node, strategy))
        return np.concatenate([[self.actor(node), player], bid, *beliefs]).astype(np.float32)

    def average(self):
        return {node: rows / rows.sum(0) for node, rows in self.sums.items()}

    def played(self):
        return dict(self.current) if self.method == "cfr" else self.average()

    def iterate(self):
        player, k = self.iterations % 2, self.iterations // 2 + 1
        self.iterations += 1
        values = self._values((), player, self.played(), k)
        self.means[player] += (values - self.means[player]) * 2 / (k + 1)
        for node in self.nodes:
            if self.actor(node) == player:
                new = self.reach(node, self.current)[player] * self.current[node]
                if self.method == "cfr":
                    self.sums[node] = self.sums[node] * k / (k + 1) + new
                else:
                    self.sums[node] = (self.sums[node] + new) * (k + 1) / (k + 2)

    def _values(self, node, player, strategy, k):
        opponent = self.reach(node, strategy)[1 - player]
        if self.liar in node:
            quantity, face = divmod(self.last_bid(node), self.faces)
            matches = np.isin(np.arange(self.faces), [face, self.faces - 1]) * 1
            bidder_wins = np.where(matches[:, None] + matches > quantity, 1, -1)
            return bidder_wins @ opponent * (1 if self.actor(node) == player else -1)
        if len(node) == self.depth:
            return self.network(self.query(node, player, strategy)[None])[0] * opponent.sum()
        values = np.array([self._values((*node, a), player, strategy, k) for a in self.legal(node)])
        if self.actor(node) != player:
            return values.sum(0)
        if self.method == "fp":
            self.current[node] = np.eye(len(values))[values.argmax(0)].T
            return values.max(0)
        expected = (strategy[node] * values).sum(0)
        self.regrets[node] = self.regrets[node] + values - expected
        positive = np.maximum(self.regrets[node], FLOOR)
        self.current[node] = positive / positive.sum(0)
        self.regrets[node] *= k / (k + 1)
        return expected

    def leaves(self):
        children = ((*node, action) for node in self.nodes for action in self.legal(node))
        return [node for node in children if len(node) == self.depth and self.liar not in node]

    def below(self, leaf):
        beliefs = np.array([normal(row) for row in self.reach(leaf, self.played())])
        settings = self.faces, self.method, self.depth, self.network
        return Subgame(*settings, self.last_bid(leaf), self.actor(leaf), beliefs)


def add_recursive_policy(subgame, iterations, sums, history=(), reach=None, chance=1.0):
    """Adds to `sums` the exact mean over every way of stopping, weighted by own reach."""
    reach = np.ones((2, subgame.faces)) if reach is None else reach
    stops = iterations // 2
    for j in range(stops):
        own_chance, played = chance * (j + 1) / (stops * (stops + 1) / 2), subgame.played()

        def own(node, played=played):
            rows = reach.copy()
            for length, action in enumerate(node):
                before = node[:length]
                rows[subgame.actor(before)] *= played[before][subgame.legal(before).index(action)]
            return rows

        for node in subgame.nodes:
            weights = own_chance * own(node)[subgame.actor(node)] * played[node]
            sums[history + node] = sums.get(history + node, 0) + weights
        for leaf in subgame.leaves():
            add_recursive_policy(
                subgame.below(leaf), iterations, sums, history + leaf, own(leaf), own_chance
            )
        subgame.iterate()
        subgame.iterate()
