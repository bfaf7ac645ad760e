#include "bench/latency/plot.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/output_file.h"

namespace bench {

extern const char *const kPlotScript;  // plot.py

namespace {

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

bool RunScript(const std::string &json, std::string *svg) {
  File in(std::tmpfile(), std::fclose), out(std::tmpfile(), std::fclose);
  if (!in || !out || std::fputs(json.c_str(), in.get()) < 0 ||
      std::fseek(in.get(), 0, SEEK_SET) != 0) {
    return log_error("cannot write a temporary file: %s", std::strerror(errno));
  }
  const char *python = std::getenv("SLUICE_PYTHON");
  if (python == nullptr || python[0] == '\0') python = "python3";

  // -c would otherwise import modules from the user's directory.
  std::string script =
      std::string("import sys; sys.path = [p for p in sys.path if p]\n") + kPlotScript;
  const char *command[] = {python, "-c", script.c_str(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, fileno(in.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, fileno(out.get()), STDOUT_FILENO);
  pid_t child = 0;
  int status = 0;
  int error = posix_spawnp(&child, python, &files, nullptr, const_cast<char **>(command), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return log_error("cannot run %s: %s", python, std::strerror(error));
  if (waitpid(child, &status, 0) != child || status != 0) return false;

  char block[4096];
  while (true) {
    ssize_t bytes = pread(fileno(out.get()), block, sizeof block, static_cast<off_t>(svg->size()));
    if (bytes <= 0) return bytes == 0 && !svg->empty();
    svg->append(block, bytes);
  }
}

bool Write(const std::string &path, const std::string &text) {
  return output_file_write(path.c_str(), text.data(), text.size(), "", 0);
}

}  // namespace

bool WritePlot(const std::string &path, const std::string &json, bool saved) {
  std::string svg;
  if (RunScript(json, &svg)) return Write(path, svg);
  log_error("%s is not drawn: set SLUICE_PYTHON to a Python with matplotlib", path.c_str());
  if (saved || Write(path + ".json", json)) {
    (void)std::fprintf(stderr, "bench/latency/plot.py draws it on any machine, from %s.\n",
                       saved ? "the JSON file" : (path + ".json").c_str());
  }
  return false;
}

}  // namespace bench
