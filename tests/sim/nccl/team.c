/* NCCL: how a communicator lies over the nodes, and what it can do there. */
#include "tests/sim/nccl/api.h"

/* NCCL's ncclTeam_t, which only its C++ headers declare. */
typedef struct {
  int ranks, rank, stride;
} Team;

static int common_divisor(int a, int b) {
  while (b != 0) {
    int rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

/* Load/store teams are runs of ranks, all of one size, and none crosses from node to node. */
static int lsa_size(const World *world) {
  int size = world->size;
  for (int rank = 1; rank < world->size; rank++) {
    const Comm *before = world->members[rank - 1], *after = world->members[rank];
    if (before == NULL || after == NULL) stop("a communicator was used before all had joined it");
    if (node_of(before->gpu) != node_of(after->gpu)) size = common_divisor(size, rank);
  }
  return size;
}

/* 2.29.7 has no GIN for a program built with an earlier 2.29, and 2.30 none for any 2.29. */
static bool withholds_gin(void) {
  if (NCCL_VERSION_CODE < 22900 || NCCL_VERSION_CODE >= 23000) return false;
  return options()->nccl_version >= (GIN_TAKES_CONNECTION_TYPE ? 23000 : 22907);
}

Membership nccl_membership(const Comm *comm) {
  Membership self = {.rank = comm->rank,
                     .ranks = comm->world->size,
                     .lsa_size = lsa_size(comm->world),
                     .gpu = comm->gpu,
                     .gin = !options()->no_gin,
                     .strong_signals = !(GIN_HAS_WEAK_SIGNALS && options()->no_strong_signals),
                     .withholds_gin = withholds_gin()};
  bool cut_off = NCCL_VERSION_CODE >= 22900 && self.lsa_size < self.ranks && !self.gin;
  self.symmetric = !options()->no_symmetric && !cut_off;
  self.multicast = !options()->no_multicast && reported_arch(comm->gpu) >= 90 && self.lsa_size > 1;
  return self;
}

EXPORT ncclResult_t ncclCommQueryProperties(ncclComm_t comm, void *properties) {
  ENTER;
  nccl_check(comm, __func__);
  if (nccl_readiness(comm) != ncclSuccess) return nccl_readiness(comm);
  return nccl_fill_properties(properties, nccl_membership(comm)) ? ncclSuccess : ncclInvalidUsage;
}

EXPORT Team ncclTeamWorld(ncclComm_t comm) {
  nccl_check(comm, __func__);
  return (Team){comm->world->size, comm->rank, 1};
}

EXPORT Team ncclTeamLsa(ncclComm_t comm) {
  ENTER;
  nccl_check(comm, __func__);
  int size = lsa_size(comm->world);
  return (Team){size, comm->rank % size, 1};
}

EXPORT Team ncclTeamRail(ncclComm_t comm) {
  int size = ncclTeamLsa(comm).ranks;
  return (Team){comm->world->size / size, comm->rank / size, size};
}

EXPORT int ncclTeamRankToWorld(ncclComm_t comm, Team team, int rank) {
  return ncclTeamWorld(comm).rank + (rank - team.rank) * team.stride;
}

EXPORT int ncclTeamRankToLsa(ncclComm_t comm, Team team, int rank) {
  return ncclTeamLsa(comm).rank + (rank - team.rank) * team.stride;
}
