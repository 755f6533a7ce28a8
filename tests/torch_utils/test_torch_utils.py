import itertools
import math

import numpy as np
import pytest
import torch
from generators import generator
from helpers import python

from torch_utils import misc, training_stats


@pytest.mark.parametrize(("count", "ranks"), [(1, 1), (3, 2), (50, 3)])
def test_sampler_follows_the_references_stream(count, ranks):
    random, order, stream = np.random.RandomState(7), np.arange(count), []
    random.shuffle(order)
    for step in range(60 * ranks):
        stream.append(order[step % count])
        if round(count / 2) >= 2:
            pair = [step % count, (step - random.randint(round(count / 2))) % count]
            order[pair] = order[pair[::-1]]
    for rank in range(ranks):
        assert (
            list(itertools.islice(misc.InfiniteSampler(range(count), rank, ranks, seed=7), 60)) == stream[rank::ranks]
        )
    assert list(itertools.islice(misc.InfiniteSampler(range(3), shuffle=False), 5)) == [0, 1, 2, 0, 1]


def test_collectors_see_their_own_intervals():
    training_stats.report("Test/a", 100)
    keeps, forgets = training_stats.Collector("Test/.*"), training_stats.Collector("Test/a", keep_previous=False)
    values = torch.tensor([1.0, 2.0], requires_grad=True)
    assert training_stats.report("Test/a", values) is values
    values.detach().zero_()
    training_stats.report("Test/a", [3])
    for step in range(1000):
        training_stats.report0("Test/b", step)
    keeps.update()
    assert keeps.as_dict()["Test/a"] == {"num": 3, "mean": 2, "std": pytest.approx(math.sqrt(2 / 3))}
    assert (keeps.num("Test/b"), keeps["Test/b"]) == (1000, 499.5)
    training_stats.report("Test/a", np.array([6]))
    forgets.update()
    assert (forgets.names(), forgets["Test/a"]) == (["Test/a"], 3)
    for collector in (keeps, keeps, forgets):
        collector.update()
    assert (keeps["Test/a"], forgets.num("Test/a")) == (6, 0)
    assert math.isnan(forgets["Test/a"])


def test_summary_counts_each_tensor_once_and_returns_the_output(capsys):
    G = generator("sg2_rgb")
    assert misc.print_module_summary(G, [torch.randn(2, G.z_dim), None]).shape == (2, 3, 32, 32)
    *rows, total = [line.split() for line in capsys.readouterr().out.strip().splitlines()[1:]]
    assert sum(int(row[1]) for row in rows if row[1] != "-") == int(total[1]) == sum(p.numel() for p in G.parameters())
    assert "synthesis.b4.conv1" in [row[0] for row in rows]
    assert not G._forward_hooks


def test_copying_goes_by_name():
    source, target = torch.nn.Linear(2, 2, bias=False), torch.nn.Linear(2, 2)
    with pytest.raises(AssertionError, match="has no bias"):
        misc.copy_params_and_buffers(source, target, require_all=True)
    misc.copy_params_and_buffers(source, target)
    assert torch.equal(target.weight, source.weight)
    assert target.weight.requires_grad


def test_constants_are_broadcast_and_kept():
    assert misc.constant([1, 2], shape=[2, 2]).tolist() == [[1, 2], [1, 2]]
    assert misc.constant([1, 2]) is misc.constant([1, 2])


def test_ranks_average_gradients_sum_statistics_and_notice_drift(tmp_path):
    (tmp_path / "ranks.py").write_text(f"""
import os
import sys
import torch
from torch_utils import distributed, misc, training_stats

def main(rank):
    torch.distributed.init_process_group("gloo", {(tmp_path / "store").as_uri()!r}, rank=rank, world_size=2)
    training_stats.init_multiprocessing(rank, torch.device("cpu"))
    torch.manual_seed(rank)
    layer, collector = torch.nn.Linear(1, 1), training_stats.Collector()
    distributed.broadcast_(layer.parameters())
    misc.check_ddp_consistency(layer)
    layer(torch.tensor([2.0 + 4 * rank])).backward()
    distributed.average_gradients(layer.parameters())
    training_stats.report("all", rank)
    training_stats.report0("first", rank + 5)
    collector.update()
    layer.bias.data += rank
    try:
        misc.check_ddp_consistency(layer)
    except AssertionError as error:
        print(rank, layer.weight.grad.item(), collector["all"], collector["first"], error, flush=True)
    torch.distributed.barrier()
    os._exit(0)  # On PyTorch 2.4, taking gloo down can hang.

if __name__ == "__main__":
    method = "fork" if sys.platform == "linux" else "spawn"  # Forked ranks need not import PyTorch again.
    torch.multiprocessing.start_processes(main, nprocs=2, start_method=method)
""")
    assert "1 4.0 0.5 5.0 these tensors differ from rank 0's: Linear.bias" in python(tmp_path / "ranks.py")
