"""Real processes find each other, share an id and end with one status, whatever one does."""

import signal
import socket
import time

from jobs import MEMBER, MPIRUN, TIMEOUT_S, JobTest, srun, torchrun

# Long enough for processes to start on a busy machine. Cases that wait it out run side by side.
SHORT = {"SLUICE_RENDEZVOUS_TIMEOUT": 4}
# Longer than the test waits, for what must not need a deadline.
LONG = {"SLUICE_RENDEZVOUS_TIMEOUT": 10 * TIMEOUT_S}


class Launchers(JobTest):
    def test_two_jobs_of_mpirun_at_once_need_no_setting(self):
        self.needs_default_port()
        other = self.new_directory()
        wrapped = ["sh", "-c", '"$@"; exit', "-", MEMBER]
        jobs = [
            self.start([MPIRUN, "-n", 4, MEMBER, self.directory], {}),
            self.start([MPIRUN, "-n", 4, *wrapped, other], {}),
        ]
        self.assertEqual([self.finish(job) for job in jobs], ["report of rank 0\n"] * 2)
        ids = {self.assert_agreed(directory, "mpirun", 4) for directory in (self.directory, other)}
        self.assertEqual(len(ids), 2)

    def test_mpirun_exits_with_the_status_of_a_rank_that_refuses(self):
        member = [MEMBER, self.directory]
        command = [MPIRUN, "-n", 2, *member, ":", "-n", 1, "env", "ACT=refuse", *member]
        self.finish(self.start(command, self.address), 2, "rank 2 refused the flags or the input")

    def assert_runs(self, name, environments, per_node=None):
        directory = self.new_directory()
        members = [self.start([MEMBER, directory], variables) for variables in environments[::-1]]
        reports = [self.finish(member) for member in members]
        self.assertEqual(reports, [""] * (len(members) - 1) + ["report of rank 0\n"])
        self.assert_agreed(directory, name, len(members), per_node)

    def test_srun_and_torchrun_on_one_machine_need_no_setting(self):
        self.needs_default_port()
        for launcher in (srun, torchrun):
            for ranks in (1, 8):
                with self.subTest(launcher.__name__, ranks=ranks):
                    job = [launcher(k, ranks, job=self.job) for k in range(ranks)]
                    self.assert_runs(launcher.__name__, job)

    def test_torchrun_inside_srun_on_four_nodes_meets_beside_the_store(self):
        store = {"MASTER_PORT": self.port - 1}
        job = [srun(k // 8, 4, 1) | torchrun(k, 32, 8) | store for k in range(32)]
        self.assert_runs("torchrun", job, per_node=8)


class Failures(JobTest):
    def member(self, rank, ranks=3, *flags, directory=None, job=None, **variables):
        place = torchrun(rank, ranks, job=job or self.job) | self.address | LONG
        return self.start([MEMBER, directory or self.directory, *flags], place | variables)

    def call(self):
        """A connection to this test's rank 0, once that listens."""
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            try:
                connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)
            except ConnectionRefusedError:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.02)
            else:
                self.addCleanup(connection.close)
                return connection

    def elsewhere(self):
        """The settings of one more job, which has its own port and a short timeout."""
        return SHORT | {"SLUICE_RENDEZVOUS": f"127.0.0.1:{self.bind(0).getsockname()[1]}"}

    def assert_succeed(self, members):
        for member in members:
            self.finish(member)
        self.assert_agreed(self.directory, "torchrun", len(members))

    def test_stray_connections_change_nothing(self):
        leader = self.member(0)
        self.call().close()
        self.call().sendall(b"sluice?\0")
        self.call().sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        for _ in range(300):  # silent, and more than rank 0 keeps
            self.call()
        self.assert_succeed([leader, self.member(1), self.member(2)])

    def test_rank_0_listens_only_on_the_address_that_was_given(self):
        self.member(0)
        self.call()
        with socket.socket() as beside:
            beside.bind(("127.0.0.2", self.port))  # refused if it listened on every address

    def test_two_jobs_on_one_port_take_turns(self):
        other = self.new_directory()
        first = [self.member(0)]
        self.call()
        second = [self.member(k, directory=other, job="second") for k in range(3)]
        time.sleep(0.5)
        self.assertEqual([member.poll() for member in first + second], [None] * 4)
        self.assert_succeed([*first, self.member(1), self.member(2)])
        for member in second:
            self.finish(member)
        ids = {self.assert_agreed(path, "torchrun", 3) for path in (self.directory, other)}
        self.assertEqual(len(ids), 2)

    def test_a_duplicate_rank_and_a_wrong_size_are_turned_away(self):
        leader, twins = self.member(0), [self.member(1), self.member(1)]
        self.finish(self.member(2, 4), 2, "rank 2 was told of 4 ranks, and rank 0 of 3")
        deadline = time.monotonic() + TIMEOUT_S
        while all(twin.poll() is None for twin in twins) and time.monotonic() < deadline:
            time.sleep(0.02)
        twins.sort(key=lambda twin: twin.poll() is None)
        self.finish(twins[0], 2, "another process of this job is rank 1 already")
        self.assert_succeed([leader, twins[1], self.member(2)])

    def test_what_one_rank_does_decides_every_status(self):
        for culprit in (0, 2):
            for act, status, own_status, cause in [
                ("refuse", 2, 2, f"rank {culprit} refused the flags or the input"),
                ("fail", 1, 1, f"rank {culprit} failed"),
                ("fail last", 1, 1, f"rank {culprit} failed"),
                ("short", 2, 2, "and rank 0 differ as they come to share a block"),
                ("die", 1, -signal.SIGKILL, f"rank {culprit} went away"),
            ]:
                with self.subTest(act, culprit=culprit):
                    directory = self.new_directory()
                    members = [
                        self.member(k, directory=directory, ACT=act if k == culprit else "")
                        for k in range(3)
                    ]
                    self.finish(members.pop(culprit), own_status)
                    for member in members:
                        self.finish(member, status, cause)

    def test_other_flags_on_one_rank_are_bad_input_for_all(self):
        for member in [self.member(0), self.member(1, 3, "--mean"), self.member(2)]:
            self.finish(member, 2, "rank 1 and rank 0 differ as they come to start")

    def test_a_death_ends_the_ranks_that_are_inside_a_call_with_no_deadline(self):
        for dead in (0, 2):
            with self.subTest(dead=dead):
                members = [self.member(k, ACT="die" if k == dead else "stuck") for k in range(3)]
                self.finish(members.pop(dead), -signal.SIGKILL)
                for member in members:
                    self.finish(member, 1, f"rank {dead} went away before the job could connect")

    def test_a_failed_poll_is_reported_as_that_and_at_once(self):
        cause = "error: poll failed: Invalid argument"
        self.finish(self.member(0, ACT="no poll at the start"), 1, cause)
        for act in ("no poll in a round", "no poll in the watch"):
            for culprit in (0, 1):
                with self.subTest(act, culprit=culprit):
                    failing = self.member(culprit, 2, ACT=act)
                    other = self.member(1 - culprit, 2, ACT="stuck")
                    self.finish(failing, 1, cause)
                    self.finish(other, 1, f"rank {culprit} went away")

    def test_a_report_that_cannot_be_written_fails_every_rank(self):
        leader = self.member(0, 2)
        leader.stdout.close()
        self.finish(self.member(1, 2), 1, "rank 0 failed")
        self.assertEqual(leader.wait(TIMEOUT_S), 1)
        self.assertIn("cannot write to standard output: Broken pipe", leader.stderr.read())

    def test_every_wait_ends_and_names_who_did_not_come(self):
        cases = []

        def expect(cause, acts, ranks=3):
            settings = self.elsewhere()
            members = {k: self.member(k, ranks, ACT=act, **settings) for k, act in acts.items()}
            cases.extend((members[k], cause) for k in acts if acts[k] != "stall")
            return members

        expect("ranks 1, 3 did not come to 127.0.0.1 port", {0: "", 2: ""}, ranks=4)
        expect("rank 0 did not come to 127.0.0.1 port", {1: ""})
        late = expect("rank 1 did not come to share the id within 4 s", {0: "", 1: "stall", 2: ""})
        expect("rank 0 did not come to share the id within 9 s", {0: "stall", 1: ""}, ranks=2)
        expect("ranks 0, 1 could not connect within 4 s", {0: "stuck", 1: "stuck"}, ranks=2)

        self.reservation.listen()  # and never answers
        cases.append((self.member(0, **SHORT), "rank 0 cannot listen at 127.0.0.1 port"))
        cases.append((self.member(1, **SHORT), "another program listens there"))
        taken = self.elsewhere()
        self.member(0, **taken | LONG)
        cases.append((self.member(1, job="second", **taken), "another job listens there"))

        for member, cause in cases:
            with self.subTest(cause):
                self.finish(member, 1, cause)
        late[1].stdin.close()
        self.finish(late[1], 1, "rank 1 did not come")
