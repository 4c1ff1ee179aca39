//! Stored objects that only the server can read. `tests/golden` opens the others with no cluster.

use barrier_tests::{jobset::JobSet, released::assert_golden_shapes, space::Space};

#[test]
fn the_ca_and_the_agents_config_map_are_laid_out_as_the_release_wrote_them() {
    let space = Space::new();
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    assert_golden_shapes(&space);
}
