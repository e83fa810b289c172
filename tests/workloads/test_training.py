import pickle

import msgspec
import pytest

from extender.errors import BadInput
from extender.hardware.catalogue import accelerator
from extender.objects.pod import Pod
from extender.sandbox.pods import indexed_job, job_pods, pod
from extender.training.verdict import Verdict
from extender.workloads.training import training_of

EIGHT = {"nvidia.com/gpu": 8}


def llama(**parallelism):
    layout = {"tp": 4, "pp": 4, "zero": 1} | parallelism
    return {"model": "llama-3.1-70b", "seqLen": 8192, "globalBatch": 512, "parallelism": layout}


def ranked(spec, size):
    return [
        msgspec.convert(each, Pod)
        for each in job_pods(indexed_job("j", size, EIGHT, training=spec))
    ]


def alone(spec):
    return msgspec.convert(pod("p", EIGHT, training=spec), Pod)


def test_a_pod_is_judged_by_the_stages_that_its_ranks_hold():
    trainings = [training_of(each, 8, 8) for each in ranked(llama(), 8)]
    device = accelerator("h100-80gb")
    first, last = trainings[0], trainings[-1]
    enough_for_last = last.slice_bytes(device)

    assert [each.stages for each in trainings] == [(0,), (0,), (1,), (1,), (2,), (2,), (3,), (3,)]
    assert last.judge(device, enough_for_last).verdict is Verdict.FITS
    assert first.judge(device, enough_for_last).verdict is Verdict.EXCEEDS
    assert len(set(trainings)) == 4
    assert first.for_rank(7) == last == pickle.loads(pickle.dumps(last))


def test_a_pod_may_hold_several_stages():
    assert [training_of(each, 8, 2).stages for each in ranked(llama(), 2)] == [(0, 1), (2, 3)]


def test_with_no_rank_the_worst_stage_counts():
    by_choice = training_of(ranked(llama(dp=4), 8)[7], 8, worst_stage=True)

    assert training_of(alone(llama(dp=4)), 8).stages == by_choice.stages == (0, 1, 2, 3)


def test_the_degrees_give_the_size_where_the_workload_does_not():
    assert training_of(ranked(llama(dp=4), 8)[0], 8).pods == 8


def test_the_workload_gives_dp_where_the_spec_does_not():
    assert training_of(ranked(llama(), 16)[0], 8, 16).spec.parallelism.dp == 8


def test_a_size_that_nothing_gives_is_said_to_be_assumed():
    training = training_of(ranked(llama(), 16)[9], 8)

    assert (training.pods, training.doubtful, training.stages) == (0, True, (0, 1, 2, 3))
    assert training.missing == ("the job's size (taken as 16 devices)",)
    assert not training_of(ranked(llama(zero=0), 16)[9], 8).doubtful


def test_a_pod_on_its_own_is_the_whole_job():
    training = training_of(alone(llama(pp=1)), 8)

    assert (training.pods, training.spec.parallelism.dp, training.doubtful) == (1, 2, False)


@pytest.mark.parametrize(
    ("given", "job_size", "message"),
    [
        (ranked(llama(dp=4), 6)[0], 6, r"is 64 devices, but the job has 48.*6 pods of 8"),
        (ranked(llama(dp=1), 6)[5], 0, r"16 devices make 2 pods of 8, but this is pod 5"),
        (alone(llama(pp=1, dp=1)), 0, r"4 devices, which cannot be made of pods that ask for 8"),
        (alone(llama() | {"seqLenn": 1}), 0, "did you mean seqLen"),
        (alone("#" * 200_000), 0, "larger than the limit"),
    ],
)
def test_a_bad_annotation_is_refused_every_time(given, job_size, message):
    for _ in range(2):
        with pytest.raises(BadInput, match=message):
            training_of(given, 8, job_size)


def test_nothing_is_judged_without_a_spec_or_without_devices():
    assert training_of(alone(None), 8) is None
    assert training_of(alone(llama()), 0) is None
