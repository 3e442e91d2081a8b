"""Every transition of a job, with the test in the place of the workers, the engine and the clock."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.asking import request, runner_for
from vlmcli.engine.deaths import Cause, Death
from vlmcli.engine.job_protocol import Delta, Failed, Finished
from vlmcli.errors import EngineError, InputError, ModelError
from vlmcli.machine.sharing import Shortage, Wait
from vlmcli.planning.admission import Admission, Workload
from vlmcli.record import Record
from vlmcli.session.prepare.planner import Planner
from vlmcli.session.scheduling.answer import PartialAnswer
from vlmcli.session.scheduling.job_events import Abandoned, Decoded, PlanMade, Submitted, Tick, WorkFailed
from vlmcli.session.scheduling.job_queue import JobQueue
from vlmcli.session.scheduling.job_state import JobState, Status
from vlmcli.system.units import MIB
from vlmcli.system.watch import DecoderOutgrewError

CRASH, KILLED = Death(Cause.CRASH, "It crashed"), Death(Cause.KILLED, "It was killed")


def reply(kind, job, /, **values):
    """An event of the engine's, with only the fields that the queue reads."""
    event = object.__new__(kind)
    event.__dict__.update(id=job.id, **values)
    return event


class World:
    """Writes down the queue's effects, and plays them out only when told to."""

    def __init__(self, runner, **options):
        self.runner, self.planner = runner, Planner(runner.pair, runner.settings)
        settings = runner.settings.updated({"parallel": 2} | options)
        self.queue = JobQueue(
            Admission(runner.pair, runner.budget, settings, Workload(jobs=8, keep_encoder_loaded=True)), self
        )
        self.sent, self.cancelled, self.announced, self.stops, self.verdict = [], [], set(), 0, None

    def submit(self, on_text=None, **options):
        job = JobState(request(self.runner, ["112x84"], **options), PartialAnswer(on_text))
        self.queue.handle(Submitted(job))
        return job

    def step(self, job):
        """Whoever has the job finishes its part."""
        if job.status is Status.PLANNING:
            budget = job.attempt.budget or self.runner.budget
            budget = replace(budget, ram=max(budget.ram, 200 * MIB))
            self.queue.handle(PlanMade(job, self.planner.plan(job.request, budget)))
        elif job.status is Status.DECODING:
            self.queue.handle(Decoded(job, []))
        elif job.status in (Status.RUNNING, Status.CANCELLING):
            self.queue.handle(reply(Finished, job))

    def bring(self, job, status):
        for _ in Status:
            if job.status is not status:
                self.step(job)
        assert job.status is status
        return job

    def running(self):
        return self.bring(self.submit(), Status.RUNNING)

    def abandon(self, job):
        if job.future.cancel():
            self.queue.handle(Abandoned(job))

    def start_planning(self, job):
        pass

    def start_decoding(self, job, upcoming):
        pass

    def claim(self, job, admitted, busy):
        return self.verdict

    def announce(self, job, notice):
        self.announced.add(notice)

    def send(self, job, images, upcoming, configure):
        self.sent.append(job)

    def cancel(self, job):
        self.cancelled.append(job)

    def stop_engine(self):
        self.stops += 1

    def plan_record(self, job):
        return Record(attempts=job.attempt.number, notices=list(job.attempt.notices))

    def answer_record(self, job, finished):
        return job.record


@pytest.fixture(scope="module")
def runner(tiny):
    with runner_for(tiny, plan_only=True, ram="1G") as runner:
        yield runner


@pytest.fixture
def world(runner):
    return World(runner)


def test_a_job_passes_through_each_status(world):
    job, seen = world.submit(), []
    while job.status is not Status.ENDED:
        seen.append(job.status)
        world.step(job)
    assert seen == [Status.PLANNING, Status.DECODING, Status.RUNNING]
    assert job.future.result().attempts == 1
    assert world.queue.is_idle


def test_only_a_few_jobs_are_prepared_ahead_of_the_engine(world):
    jobs = [world.running() for _ in range(4)] + [world.submit(), world.submit()]
    world.step(jobs[4])
    assert [job.status for job in jobs[4:]] == [Status.PLANNED, Status.QUEUED]
    world.step(jobs[0])
    assert [job.status for job in jobs[4:]] == [Status.DECODING, Status.PLANNING]


@pytest.mark.parametrize("status", [Status.PLANNING, Status.DECODING])
def test_a_slow_job_is_overtaken(world, status):
    slow, quick = world.bring(world.submit(), status), world.submit()
    world.step(quick)
    assert quick.status in (Status.QUEUED, Status.PLANNED)
    world.queue.handle(Tick(1.5))
    world.bring(quick, Status.ENDED)
    assert slow.status is status


def test_a_large_job_is_passed_only_while_a_slow_decoder_keeps_it_out(world):
    slow, large, small = world.bring(world.submit(), Status.DECODING), world.submit(max_tokens=9000), world.submit()
    world.queue.handle(Tick(1.5))
    world.step(large)
    world.bring(small, Status.ENDED)
    world.bring(slow, Status.RUNNING)
    late = world.submit()
    assert (large.status, late.status) == (Status.PLANNED, Status.QUEUED)


@pytest.mark.parametrize("status", [Status.PLANNING, Status.DECODING, Status.RUNNING])
def test_the_deadline_covers_every_stage(runner, status):
    world = World(runner, timeout=3)
    job = world.bring(world.submit(), status)
    world.queue.handle(Tick(2.9))
    assert not job.future.done()
    world.queue.handle(Tick(0.2))
    assert "timeout of 3 s" in str(job.future.exception(0))
    world.step(job)
    assert job.status is Status.ENDED


def test_waiting_for_others_is_not_on_a_jobs_clock(runner):
    world = World(runner, timeout=3, parallel=1)
    first, second = world.running(), world.submit()
    world.queue.handle(Tick(2.5))
    world.verdict = Wait.MEMORY
    world.step(first)
    world.step(second)
    world.queue.handle(Tick(100))
    assert world.announced == {"Waiting for memory that other vlmcli processes are using."}
    world.verdict = None
    world.queue.handle(Tick(1))
    world.queue.handle(Tick(2.5))
    assert world.bring(second, Status.ENDED).future.result().notices == list(world.announced)


def test_an_item_that_outlasts_the_timeout_in_one_step_runs_once(runner):
    world = World(runner, timeout=3)
    slow = world.running()
    world.queue.handle(Tick(2.5))
    innocent = world.running()
    world.queue.handle(Tick(0.6))
    assert (world.cancelled, world.stops) == ([slow], 0)
    world.queue.handle(Tick(1.1))
    assert (slow.status, world.stops) == (Status.ENDED, 1)
    assert world.bring(innocent, Status.ENDED).future.result().attempts == 1
    assert world.sent == [slow, innocent, innocent]


def test_jobs_that_died_together_are_tried_alone_and_in_order(world):
    first, second = world.running(), world.running()
    world.queue.handle(CRASH)
    world.bring(first, Status.RUNNING)
    world.step(second)
    assert second.status is Status.PLANNED
    for _ in range(2):
        world.bring(first, Status.RUNNING)
        world.queue.handle(CRASH)
        world.bring(second, Status.ENDED)
    assert "on the last of 3 attempts" in str(first.future.exception(0))
    assert second.future.result().attempts == 2


def test_a_kill_lowers_the_budget_below_the_estimate(world):
    job = world.running()
    estimate = job.admitted.estimate.ram
    world.queue.handle(KILLED)
    assert job.attempt.budget.ram == int(0.75 * estimate)


def test_a_model_that_failed_to_load_is_tried_again(world):
    failed = world.running()
    world.queue.handle(Death(Cause.MODEL, "The file is away"))
    assert isinstance(failed.future.exception(0), ModelError)
    assert world.queue.fault
    world.bring(world.submit(), Status.ENDED)
    assert world.queue.fault is None


def test_a_decoder_that_outgrows_the_budget_is_given_an_empty_engine_once(world):
    world.bring(world.submit(), Status.ENDED)
    job, error = world.submit(), DecoderOutgrewError("big.pdf")
    for stops in (0, 1):
        world.bring(job, Status.DECODING)
        assert world.stops == stops
        world.queue.handle(WorkFailed(job, error))
    assert job.future.exception(0) is error


def test_memory_that_will_not_come_back_is_planned_without(world):
    world.verdict = Shortage(300 * MIB)
    job = world.submit()
    world.step(job)
    world.verdict = None
    world.bring(job, Status.RUNNING)
    assert 250 * MIB < job.planned.budget.ram < 300 * MIB


def test_a_prompt_that_is_longer_than_planned_is_planned_again(world):
    job = world.running()
    world.queue.handle(reply(Failed, job, kind="longer", tokens=job.planned.plan.demand.prompt_cells + 7))
    assert (job.status, job.attempt.extra_tokens, job.attempt.number) == (Status.PLANNING, 7, 1)


def test_a_callback_that_raises_ends_its_own_job(world):
    def refuse(*_):
        raise BrokenPipeError

    job, other = world.bring(world.submit(refuse), Status.RUNNING), world.running()
    world.queue.handle(reply(Delta, job, written=[1], text="a", reasoning="", logprobs=[]))
    assert isinstance(job.future.exception(0), BrokenPipeError)
    assert (job.status, other.status, world.cancelled) == (Status.CANCELLING, Status.RUNNING, [job])


ACTIONS = ["submit", "submit", "step", "step", "step", "step", "abandon", "fail", "tick", "wait", "die"]


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 99)), min_size=30, max_size=80))
def test_in_any_order_of_events_every_job_ends_after_a_few_runs(runner, actions):
    world, jobs = World(runner, timeout=5), []
    for action, number in actions:
        unfinished = [job for job in jobs if job.status is not Status.ENDED]
        job = unfinished[number % len(unfinished)] if unfinished else None
        if action == "submit" or job is None:
            jobs.append(world.submit())
        elif action == "step":
            world.step(job)
        elif action == "abandon":
            world.abandon(job)
        elif action == "fail" and job.status in (Status.PLANNING, Status.DECODING):
            world.queue.handle(WorkFailed(job, InputError("Damaged.")))
        elif action == "tick":
            world.queue.handle(Tick(number / 30))
        elif action == "wait":
            world.verdict = None if world.verdict else Wait.CORES
        elif action == "die":
            world.queue.handle(Death(list(Cause)[number % len(Cause)], "It died"))
    world.verdict = None
    world.queue.handle(Tick(0))
    for job in jobs * 4 * len(jobs):
        world.step(job)
    assert world.queue.is_idle
    for job in jobs:
        assert job.attempt.number <= 5
        assert job.future.cancelled() or isinstance(
            job.future.exception(0), None | InputError | EngineError | ModelError
        )
