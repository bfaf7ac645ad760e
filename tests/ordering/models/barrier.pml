/* A barrier for the two threads of each of two ranks. */

byte arrivals[2];
bit passes[2];

inline barrier(rank) {
  bit passed;
  atomic {
    passed = passes[rank];
    arrivals[rank] = (arrivals[rank] + 1) % 2;
    passes[rank] = passed ^ (arrivals[rank] == 0);
    passes[rank] != passed;
    passed = 0
  }
}
