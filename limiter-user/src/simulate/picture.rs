//! The graph of a run, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::Run;
use crate::policy::Unit;

const LINE: RGBColor = RGBColor(31, 111, 235);
const REFUSAL: RGBColor = RGBColor(207, 34, 46);

pub fn svg(run: &Run) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (720, 320)).into_drawing_area();
    area.fill(&WHITE)?;
    let [lowest, highest] = run.span_of_tokens();
    let seconds = run.now.as_secs_f64();
    let seconds = if seconds > 0.0 { seconds } else { 1.0 };
    let mut chart = ChartBuilder::on(&area)
        .caption(run.limit.to_string(), ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(-0.02 * seconds..seconds, lowest..highest * 1.1)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 14))
        .x_desc("seconds")
        .y_desc(if run.limit.rate.unit == Unit::Bytes { "bytes" } else { "tokens" })
        .draw()?;
    let corners = run.graph().map(|change| (change.seconds, change.tokens));
    chart.draw_series(LineSeries::new(corners, LINE.stroke_width(2)))?;
    let cross = |at| Cross::new(at, 5, REFUSAL.stroke_width(2));
    let refusals = run.graph().filter(|change| change.is_refusal);
    chart
        .draw_series(refusals.map(|change| cross((change.seconds, change.tokens))))?
        .label("refused")
        .legend(|at| Cross::new(at, 5, REFUSAL.stroke_width(2)));
    let mut legend = chart.configure_series_labels();
    legend.label_font(("sans-serif", 14)).position(SeriesLabelPosition::LowerRight).draw()?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}
