/* A flight is the jobs of one submission, each with its slot. It lives in its first job, and
 * belongs to one thread at a time: the event loop while it is short, else the GPU thread. */
#pragma once

#include "engine/job.h"

/* Binds and submits. Jobs that fail here have their error set, and are passed over from then on. */
void flight_start(struct flight *flight);
/* Whether all its jobs have ended, after waiting up to `timeout_ns` for one of them. */
bool flight_wait(struct flight *flight, uint64_t timeout_ns);
/* Collects the results of a flight that has ended, and returns its slots. */
void flight_finish(struct flight *flight);

/* Starts, waits for and finishes the flights that would hold up the event loop. It sleeps in the
 * driver while they run, and altogether when there are none. */
struct gpu_thread;

int gpu_thread_new(struct mailbox *mailbox, struct gpu_thread **ret, struct error *err);
/* It must have no flights. */
void gpu_thread_free(struct gpu_thread *thread);

/* Takes a flight, started or not. Once it is finished, its first job's task is posted. */
void gpu_thread_take(struct gpu_thread *thread, struct flight *flight);
