//! The ratios to the peers, as a bar chart in SVG.

use crate::report::Report;

const RATIOS: [(&str, &str); 9] = [
    ("next_step_vs_torchrun", "PyTorch's next step, against torchrun"),
    ("spare_vs_recreate", "A spare, against new pods"),
    ("restart_vs_in_place", "Restart, against JobSet's InPlaceRestart"),
    ("restart_vs_torchrun", "Restart, against torchrun"),
    ("ranks_vs_tcpstore", "Named barrier, against TCPStore"),
    ("start_vs_in_place", "Start, against JobSet's in-place agent"),
    ("release_vs_tcpstore", "Release, against TCPStore"),
    ("place_vs_leader", "Placement, against JobSet's own"),
    ("admit_vs_plain", "Admission, against no label"),
];
const WIDTH: f64 = 760.0;
const LABELS: f64 = 280.0;
const BARS: f64 = 330.0;
const ROW: f64 = 28.0;

pub fn draw(report: &Report) -> String {
    let measured = |(key, label)| report.against_targets().find(|row| row.0 == key).map(|row| (label, row));
    let rows: Vec<_> = RATIOS.into_iter().filter_map(measured).collect();
    let longest = rows.iter().map(|(_, (_, value, target))| value.max(*target)).fold(1.0, f64::max);
    let (length, bottom) = (|ratio: f64| ratio / longest * BARS, ROW * (rows.len() + 1) as f64 + 10.0);
    let (peer, height) = (LABELS + length(1.0), bottom + 24.0);
    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="10" y="22" font-weight="bold">Our time as a multiple of the peer's. Shorter is better, and a black tick is the target.</text>"#.into(),
        format!(r#"<path d="M{peer:.1} 34V{bottom}" stroke="gray" stroke-dasharray="3"/>"#),
        format!(r#"<text x="{peer:.1}" y="{}" text-anchor="middle" fill="gray">the peer</text>"#, bottom + 15.0),
    ];
    for (number, (label, (_, value, target))) in rows.into_iter().enumerate() {
        let (top, tick) = (ROW * (number + 1) as f64 + 14.0, LABELS + length(target));
        let (colour, verdict) = if value <= target { ("steelblue", "met") } else { ("darkorange", "missed") };
        svg.extend([
            format!(r#"<text x="10" y="{}">{label}</text>"#, top + 13.0),
            format!(
                r#"<rect x="{LABELS}" y="{top}" width="{:.1}" height="18" fill="{colour}"/>"#,
                length(value).max(1.0)
            ),
            format!(r#"<path d="M{tick:.1} {}v22" stroke="black" stroke-width="2"/>"#, top - 2.0),
            format!(r#"<text x="{}" y="{}">{value:.3}, {verdict}</text>"#, LABELS + BARS + 14.0, top + 13.0),
        ]);
    }
    svg.join("\n") + "\n</svg>\n"
}
