//! The chart in the README.

use std::path::Path;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{Columns, HEADINGS};

const COLOURS: [RGBColor; 4] = [
    RGBColor(87, 96, 106),
    RGBColor(140, 149, 159),
    RGBColor(200, 207, 214),
    RGBColor(31, 111, 235),
];
const BAR: f64 = 0.2;

pub fn draw(
    path: &Path,
    rows: impl Iterator<Item = (&'static str, Columns)> + Clone,
) -> Result<()> {
    let area = SVGBackend::new(path, (800, 380)).into_drawing_area();
    area.fill(&WHITE)?;
    let highest = rows.clone().flat_map(|(_, figures)| figures).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(
            "Nanoseconds per packet over veth, in a virtual machine (less is better)",
            ("sans-serif", 21),
        )
        .margin(12)
        .x_label_area_size(48)
        .build_cartesian_2d(-0.5..HEADINGS.len() as f64 - 0.5, 0.0..highest * 1.1)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(HEADINGS.len() + 1)
        .x_label_formatter(&|column| HEADINGS[column.round() as usize].into())
        .x_desc("Sources sending")
        .label_style(("sans-serif", 17))
        .draw()?;
    let above = TextStyle::from(("sans-serif", 14)).pos(Pos::new(HPos::Center, VPos::Bottom));
    for (position, ((name, figures), colour)) in rows.zip(COLOURS).enumerate() {
        let bars = || {
            (0..).zip(figures).map(move |(column, figure)| {
                (f64::from(column) + (position as f64 - 2.0) * BAR, figure)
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
