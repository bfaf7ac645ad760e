#include "samples/cli/ingress_router/options.h"

const char router_usage[] =
    "usage: ingress_router [FLAG]...\n"
    "Sums an array over its ranks, leaving out bad values, and reports what was left out.\n"
    "\n"
    "  --in X.npy           the input, whose first axis is the rank; without it the sample makes\n"
    "                       its own data and checks the result\n"
    "  --out Y.npy          every rank's output, in the input's shape and element type\n"
    "  --policy P           what a bad value takes out of the sum:\n"
    "                         value    itself (default)\n"
    "                         element  that element, from every rank\n"
    "                         rank     everything from its rank\n"
    "                         all      everything, so that the output is zero\n"
    "  --weights W0,W1,...  one for each rank (default: all 1)\n"
    "  --mean               divide each element by the weight that was kept for it\n"
    "  --limit L            a value is bad unless |x| <= L (default: a tenth of the type's "
    "largest)\n"
    "  --dtype T            f32, f16 or bf16: convert to it on the way in, and back on the way "
    "out\n"
    "  --json               print the telemetry and a rank's symmetric memory as one JSON object\n"
    "  --nodes N            the ranks are on N nodes of equal size, which must be the machine's\n"
    "\n"
    "  --algo A             auto (default), one-shot or two-shot\n"
    "  --wire W             sentinel (default) or ll\n" ARRAY_USAGE;

bool router_options_parse(int argc, char **argv, router_options *options) {
  flag policy = {"--policy", true, NULL}, mean = {"--mean", false, NULL},
       json = {"--json", false, NULL}, nodes = {"--nodes", true, NULL};
  array_flags flags = {"f32|f16|bf16", "auto|one-shot|two-shot", {&policy, &mean, &json, &nodes}};
  int policy_at = 0;
  options->nodes = 1;
  bool ok = array_options_parse(argc, argv, &flags, &options->array) &&
            (options->array.help || (flag_choice(&policy, "value|element|rank|all", &policy_at) &&
                                     flag_integer(&nodes, 1, SL_MAX_NODES, &options->nodes)));
  options->policy = (sl_policy)policy_at;
  options->mean = mean.text != NULL;
  options->json = json.text != NULL;
  return ok;
}
