"""Plain CRFs with the conventions of each family, quirks included, written for these tests."""

import torch
import torchcrf
from torch import nn

START_TAG, STOP_TAG = "<START>", "<STOP>"


def step(scores, matrix):
    """(B, K) scores and (B or 1, K, K) transitions from row to column."""
    return (scores.unsqueeze(2) + matrix).logsumexp(1)


def best_path(first, emissions, matrix, end):
    """Of one sentence, with its score. `first` lacks the first emissions."""
    scores, pointers = first + emissions[0], []
    for row in emissions[1:]:
        scores, before = (scores.unsqueeze(1) + matrix).max(0)
        scores = scores + row
        pointers.append(before.tolist())
    score, last = (scores + end).max(0)
    path = [last.item()]
    for before in reversed(pointers):
        path.insert(0, before[path[0]])
    return score, path


def scored_path(emissions, matrix):
    """As AllenNLP decodes: START and STOP are two more tags, at two more positions."""
    wide = emissions.new_full((len(emissions) + 2, len(matrix)), -10000.0)
    wide[1:-1, :-2], wide[0, -2], wide[-1, -1] = emissions, 0, 0
    score, path = best_path(0, wide, matrix, 0)
    return path[1:-1], score.item()


class Padded(torchcrf.CRF):
    """A pytorch-crf whose decoder gives a padded tensor."""

    def _viterbi_decode(self, emissions, mask, pad_tag=None):
        paths = torch.full(mask.t().shape, pad_tag or 0, device=mask.device)
        for index, length in enumerate(mask.sum(0).tolist()):
            rows = emissions[:length, index]
            _, path = best_path(
                self.start_transitions, rows, self.transitions, self.end_transitions
            )
            paths[index, :length] = torch.tensor(path)
        return paths

    def loss(self, emissions, tags, mask):
        return -self(emissions, tags, mask, "none")

    def paths(self, emissions, mask):
        return self._viterbi_decode(emissions.transpose(0, 1), mask.t(), pad_tag=-1)


class Ncrf(nn.Module):
    """START and STOP come last, and the scores of all transitions pass between the methods."""

    def __init__(self, count):
        super().__init__()
        matrix = torch.randn(count, count)
        matrix[:, -2] = matrix[-1] = -10000
        self.transitions = nn.Parameter(matrix)

    def _calculate_PZ(self, feats, mask):
        matrix = feats.transpose(0, 1).contiguous().unsqueeze(2) + self.transitions
        first, *others = matrix.unbind()
        scores = first[:, -2]
        for each, counts in zip(others, mask.t()[1:], strict=True):
            scores = torch.where(counts.unsqueeze(1), step(scores, each), scores)
        return step(scores, self.transitions)[:, -1].sum(), matrix

    def _score_sentence(self, scores, mask, tags):
        count = scores.size(2)
        before = torch.cat([torch.full_like(tags[:, :1], count - 2), tags[:, :-1]], 1)
        taken = scores.flatten(2).gather(2, (before * count + tags).t().unsqueeze(2))
        last = tags.gather(1, mask.sum(1, keepdim=True) - 1)
        return taken.squeeze(2).masked_select(mask.t()).sum() + self.transitions[last, -1].sum()

    def _viterbi_decode(self, feats, mask):
        first, *others = (feats.transpose(0, 1).unsqueeze(2) + self.transitions).unbind()
        scores, pointers = first[:, -2], []
        unmoved = torch.arange(feats.size(2), device=feats.device)
        for matrix, counts in zip(others, mask.t()[1:].unsqueeze(2), strict=True):
            after, before = (scores.unsqueeze(2) + matrix).max(1)
            scores = after.where(counts, scores)
            pointers.append(before.where(counts, unmoved))
        path = [(scores + self.transitions[:, -1]).argmax(1, keepdim=True)]
        for before in reversed(pointers):
            path.insert(0, before.gather(1, path[0]))
        paths = torch.cat(path, 1).masked_fill(mask == 0, 0)
        paths[:, -1:] = path[-1]
        return None, paths

    def neg_log_likelihood_loss(self, feats, mask, tags):
        partition, matrix = self._calculate_PZ(feats, mask)
        return partition - self._score_sentence(matrix, mask, tags)

    def loss(self, emissions, tags, mask):
        return self.neg_log_likelihood_loss(emissions, mask, tags)

    def paths(self, emissions, mask):
        return self._viterbi_decode(emissions, mask)


class Tutorial(nn.Module):
    """One sentence at a time, from column to row, on the model itself."""

    def __init__(self, count):
        super().__init__()
        self.tag_to_ix = {START_TAG: 1, STOP_TAG: 0}
        self.linear = nn.Linear(count, count)
        matrix = torch.randn(count, count)
        matrix[1] = matrix[:, 0] = -10000
        self.transitions = nn.Parameter(matrix)

    def _opening(self):
        scores = self.transitions.new_full((1, len(self.transitions)), -10000.0)
        scores[0, self.tag_to_ix[START_TAG]] = 0
        return scores

    def _forward_alg(self, feats):
        scores = self._opening()
        for row in feats:
            scores = step(scores, self.transitions.t()) + row
        return (scores[0] + self.transitions[self.tag_to_ix[STOP_TAG]]).logsumexp(0)

    def _score_sentence(self, feats, tags):
        start, stop = self.tag_to_ix[START_TAG], self.tag_to_ix[STOP_TAG]
        path = torch.cat([tags.new_full((1,), start), tags, tags.new_full((1,), stop)])
        matrix = self.transitions[path[1:], path[:-1]]
        return (matrix.sum() + feats.gather(1, tags.unsqueeze(1)).sum()).view(1)

    def _viterbi_decode(self, feats):
        first = (self._opening() + self.transitions).max(1).values
        end = self.transitions[self.tag_to_ix[STOP_TAG]]
        return best_path(first, feats, self.transitions.t(), end)

    def loss(self, emissions, tags, mask):
        pairs = [(self.linear(x[m]), y[m]) for x, y, m in zip(emissions, tags, mask, strict=True)]
        return sum(self._forward_alg(x) - self._score_sentence(x, y) for x, y in pairs)

    def paths(self, emissions, mask):
        return [self._viterbi_decode(x[m]) for x, m in zip(emissions, mask, strict=True)]


class BatchedTutorial(Tutorial):
    def _forward_alg(self, feats, lens):
        scores = self._opening()
        for index, rows in enumerate(feats.unbind(1)):
            after = step(scores, self.transitions.t()) + rows
            scores = torch.where((lens > index).unsqueeze(1), after, scores)
        return (scores + self.transitions[self.tag_to_ix[STOP_TAG]]).logsumexp(1)

    def loss(self, emissions, tags, mask):
        gold = [self._score_sentence(emissions[i, m], tags[i, m]) for i, m in enumerate(mask)]
        return self._forward_alg(emissions, mask.sum(1)) - torch.cat(gold)


class AfterCls(nn.Module):
    """A tutorial for BERT: the first position stands for START, and there is no mask or STOP."""

    def __init__(self, count):
        super().__init__()
        self.start_label_id = 2
        self.transitions = nn.Parameter(torch.randn(count, count))

    def _forward_alg(self, feats):
        scores = torch.full_like(feats[:, 0], -10000.0)
        scores[:, self.start_label_id] = 0
        for rows in feats.unbind(1)[1:]:
            scores = step(scores, self.transitions.t()) + rows
        return scores.logsumexp(1, keepdim=True)

    def _score_sentence(self, feats, label_ids):
        emitted = feats.gather(2, label_ids.unsqueeze(2))[:, 1:, 0]
        return (emitted + self.transitions[label_ids[:, 1:], label_ids[:, :-1]]).sum(1, True)

    def loss(self, emissions, tags, mask):
        return self._forward_alg(emissions) - self._score_sentence(emissions, tags)

    def paths(self, emissions, mask):
        return None


class Allen(nn.Module):
    def __init__(self, count, has_ends=True):
        super().__init__()
        self.include_start_end_transitions = has_ends
        self.transitions = nn.Parameter(torch.randn(count, count))
        allowed = (torch.rand(count + 2, count + 2) < 0.7).float()
        self._constraint_mask = nn.Parameter(allowed, requires_grad=False)
        if has_ends:
            self.start_transitions = nn.Parameter(torch.randn(count))
            self.end_transitions = nn.Parameter(torch.randn(count))

    def _edges(self):
        if self.include_start_end_transitions:
            return self.start_transitions, self.end_transitions
        return torch.zeros_like(self.transitions[0]), torch.zeros_like(self.transitions[0])

    def _input_likelihood(self, logits, transitions, mask):
        start, end = self._edges()
        scores = start + logits[:, 0]
        for index in range(1, logits.size(1)):
            counts = mask[:, index, None]
            scores = (step(scores, transitions) + logits[:, index]) * counts + scores * ~counts
        return (scores + end).logsumexp(1)

    def _joint_likelihood(self, logits, transitions, tags, mask):
        start, end = self._edges()
        last = tags.gather(1, mask.sum(1, keepdim=True) - 1)
        emitted = logits.gather(2, torch.cat([tags[:, :-1], last], 1).unsqueeze(2)).squeeze(2)
        matrix = transitions[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]
        return start[tags[:, 0]] + (emitted * mask).sum(1) + matrix.sum(1) + end[last[:, 0]]

    def forward(self, inputs, tags, mask):
        gold = self._joint_likelihood(inputs, self.transitions, tags, mask)
        return (gold - self._input_likelihood(inputs, self.transitions, mask)).sum()

    def viterbi_tags(self, logits, mask, top_k=None):
        matrix, (start, end) = torch.full_like(self._constraint_mask, -10000.0), self._edges()
        matrix[:-2, :-2], matrix[-2, :-2], matrix[:-2, -1] = self.transitions, start, end
        matrix = matrix.masked_fill(self._constraint_mask == 0, -10000.0)
        results = [scored_path(x[m], matrix) for x, m in zip(logits, mask, strict=True)]
        return [best if top_k is None else [best] * top_k for best in results]

    def loss(self, emissions, tags, mask):
        return -self(emissions, tags, mask)

    def paths(self, emissions, mask):
        return [self.viterbi_tags(emissions, mask, top_k) for top_k in (None, 1, 2)]


class Labels:
    def get_item_for_index(self, index):
        return f"tag {int(index)}"


class FlairCRF(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.transitions = nn.Parameter(torch.randn(count, count))

    def forward(self, features):
        return features.unsqueeze(3) + self.transitions


class FlairLoss(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.tagset_size, self.start_tag, self.stop_tag = count, 2, 1

    def _format_targets(self, targets, lengths):
        rest, rows = targets.tolist(), []
        for length in lengths.tolist():
            rows.append([self.start_tag, *rest[:length]])
            rest = rest[length:]
        return rows

    def forward(self, features_tuple, targets):
        sums, lengths, transitions = features_tuple
        total, end = 0, transitions[self.stop_tag]
        for matrix, path in zip(sums, self._format_targets(targets, lengths), strict=True):
            scores = matrix[0, :, self.start_tag].unsqueeze(0)
            for each in matrix[1 : len(path) - 1]:
                scores = step(scores, each.t())
            gold = matrix[range(len(path) - 1), path[1:], path[:-1]].sum() + end[path[-1]]
            total = total + (scores[0] + end).logsumexp(0) - gold
        return total


class FlairDecoder:
    def __init__(self, count):
        self.tagset_size, self.start_tag, self.stop_tag = count, 2, 1
        self.tag_dictionary = Labels()

    def decode(self, features_tuple, probabilities_for_all_classes, sentences):
        sums, lengths, transitions = features_tuple
        results = []
        for matrix, length in zip(sums, lengths.tolist(), strict=True):
            best, pointers = [matrix[0, :, self.start_tag]], []
            for each in matrix[1:length]:
                scores, before = (each + best[-1]).max(1)
                best.append(scores)
                pointers.append(before)
            path = [(best[-1] + transitions[self.stop_tag]).argmax()]
            for before in reversed(pointers):
                path.insert(0, before[path[0]])
            labels = [self.tag_dictionary.get_item_for_index(tag) for tag in path]
            shares = torch.stack(best).softmax(1).max(1).values.tolist()
            results.append(list(zip(labels, shares, strict=True)))
        return results, self._all_scores_for_token(sums) if probabilities_for_all_classes else []

    def _all_scores_for_token(self, sums):
        return sums.amax(3).tolist()


class Flair(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.crf, self.loss_function = FlairCRF(count), FlairLoss(count)
        self.viterbi_decoder = FlairDecoder(count)

    def scores(self, emissions, mask):
        return self.crf(emissions), mask.sum(1).cpu(), self.crf.transitions

    def loss(self, emissions, tags, mask):
        return self.loss_function(self.scores(emissions, mask), tags[mask])

    def paths(self, emissions, mask):
        scores = self.scores(emissions, mask)
        return [self.viterbi_decoder.decode(scores, each, None) for each in (False, True)]
