/* The program's own threads. One at a time is inside the simulator, and the GPUs run only while a
 * thread waits there, after the others have gone to sleep. So the seed, and not the operating
 * system, decides what the GPUs do. */
#ifndef SIM_MACHINE_HOST_H
#define SIM_MACHINE_HOST_H

#include <stdbool.h>

/* Opens every entry point, and holds the simulator's lock until it returns. */
#define ENTER __attribute__((cleanup(host_leave), unused)) int entered = host_enter()

int host_enter(void);
void host_leave(const int *entered);

/* The calling thread's current GPU. */
extern _Thread_local int current_gpu;

/* Runs the GPUs until the condition holds, and stops the run if it never can. */
void host_wait(bool (*condition)(const void *argument), const void *argument, const char *call);

/* Runs the GPUs for a moment, for a call that only asks whether they have finished. */
void host_poll(void);

#endif
