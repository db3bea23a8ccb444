"""What each process does in test_distributed.py: `torchrun -m tests.taggers.ranks FOLDER`."""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from seqlabel_fast.taggers._training.distributed import join_processes
from seqlabel_fast.taggers._training.trainer import Learner
from tests.taggers.sample import PAIRS, random_network, train
from tests.taggers.test_resuming import interrupt

# Shares of unequal tokens, of unequal sentences, and one with nothing for the second process.
BATCHES = [[0, 1, 2, 3], [4, 5, 6], [7]]
CASES = [("bilstm-crf", "sum", True), ("rnn", "token_mean", True), ("crf", "token_mean", False)]


def gradients(processes):
    """Without dropout, at each step. Dense gradients are those that NCCL would be given."""
    found = {}
    for name, reduction, sparse in CASES:
        network, examples = random_network(name)
        for module in network.modules():
            if isinstance(module, torch.nn.EmbeddingBag):
                module.sparse = sparse
        recipe = replace(network.recipe, reduction=reduction, max_norm=torch.inf)
        learner = Learner(network.eval(), examples, recipe, processes)
        for step, batch in enumerate(BATCHES):
            learner.backward(batch)
            for key, weight in network.named_parameters():
                found[f"{name} {step} {key}"] = weight.grad.to_dense().clone()
    return found


def main(folder):
    with join_processes("cpu") as processes:
        save_file(gradients(processes), folder / f"gradients-{processes.rank}")
        # The last batch of each epoch has one sentence.
        options = {"sentences": PAIRS[:17], "model": "bilstm-crf", "epochs": 3}
        train(folder / "whole", **options)
        interrupt(folder / "parts", 3, **options)
        train(folder / "parts", resume=True, **options)
        try:
            train(folder / "whole", **options)
        except OSError as error:
            (folder / f"error-{processes.rank}").write_text(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
