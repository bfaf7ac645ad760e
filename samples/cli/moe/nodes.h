/* What the MoE sample needs across nodes. */
#ifndef SAMPLES_CLI_MOE_NODES_H
#define SAMPLES_CLI_MOE_NODES_H

#include "samples/cli/lib/team.h"

/* team_moe for a team over NCCL that may span nodes. */
sl_status team_moe_on_nodes(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes);

/* In place of receive_tokens and of finish; and between the experts' returns and combine. */
__global__ void receive_across_nodes(sl_moe moe);
__global__ void finish_across_nodes(sl_moe moe, const char *results, char *out);
__global__ void relay_results(sl_moe moe);

#endif
