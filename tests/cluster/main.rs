//! Scenarios on real kubelets, with the real JobSet controller and the product installed from its chart.

mod injection {
    mod pods;
    mod policies;
    mod webhook;
}

mod operating {
    mod causes;
    mod plug_in;
    mod stored;
}

mod placement {
    mod autoscaling;
    mod domains;
    mod preemption;
    mod provisioning;
    mod refusals;
}

mod queue {
    mod admission;
    mod devices;
    mod neighbours;
    mod other_queues;
}

mod recovery {
    mod bad_nodes;
    mod health;
    mod in_place;
    mod no_lost_work;
    mod remedies;
    mod spares;
    mod wrong_worlds;
}

mod start {
    mod first_start;
    mod identity;
    mod named_barriers;
    mod restarts;
    mod shapes;
    mod timeout;
    mod waits;
}

mod tenants {
    mod eviction;
    mod leaks;
    mod rights;
}

/// Scenarios that use `Space::alone`, which holds up the others while it waits for its turn. Tests run in
/// order of name, so this module's name must sort last. Its files are in their features' directories.
#[path = "."]
mod whole_cluster {
    mod failover {
        mod faults;
        mod no_lost_work;
    }

    mod operating {
        mod chart;
        mod doctor;
        mod installs;
        mod outages;
        mod tutorial;
    }

    mod recovery {
        mod account;
    }
}
