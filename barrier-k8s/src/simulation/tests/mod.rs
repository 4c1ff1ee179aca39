mod lost_state;
mod queue;
mod random;
mod refused_writes;
mod scenario;
mod two_leaders;
