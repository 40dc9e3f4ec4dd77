//! The chart in the README.

use std::path::Path;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::Columns;

const COLOURS: [RGBColor; 2] = [RGBColor(140, 149, 159), RGBColor(31, 111, 235)];
const BAR: f64 = 0.35;

pub fn draw(path: &Path, headings: [&str; 5], rows: [(&str, Columns); 2]) -> Result<()> {
    let area = SVGBackend::new(path, (800, 380)).into_drawing_area();
    area.fill(&WHITE)?;
    let highest = rows.into_iter().flat_map(|(_, figures)| figures).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(
            "What a DNS server's policy adds to a packet, in nanoseconds (less is better)",
            ("sans-serif", 21),
        )
        .margin(12)
        .x_label_area_size(48)
        .build_cartesian_2d(-0.5..headings.len() as f64 - 0.5, 0.0..highest * 1.1)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(headings.len() + 1)
        .x_label_formatter(&|column| headings[column.round() as usize].into())
        .x_desc("Over veth, above the same hook with no limit. The last three have lower limits")
        .label_style(("sans-serif", 17))
        .draw()?;
    let above = TextStyle::from(("sans-serif", 14)).pos(Pos::new(HPos::Center, VPos::Bottom));
    for (position, ((name, figures), colour)) in rows.into_iter().zip(COLOURS).enumerate() {
        let bars = || {
            (0..).zip(figures).map(move |(column, figure)| {
                (f64::from(column) + (position as f64 - 1.0) * BAR, figure)
            })
        };
        chart
            .draw_series(bars().map(|(left, top)| {
                Rectangle::new([(left, 0.0), (left + BAR, top)], colour.filled())
            }))?
            .label(name)
            .legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 14, y + 6)], colour.filled()));
        chart.draw_series(bars().map(|(left, top)| {
            Text::new(format!("{top:.0}"), (left + BAR / 2.0, top + highest / 100.0), &above)
        }))?;
    }
    chart
        .configure_series_labels()
        .label_font(("sans-serif", 17))
        .position(SeriesLabelPosition::UpperLeft)
        .draw()?;
    Ok(area.present()?)
}
