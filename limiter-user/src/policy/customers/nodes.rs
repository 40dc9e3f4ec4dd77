//! Reads a network: a CSV table of name, parent, down and up, or LibreQoS's network.json.

use std::path::Path;

use foldhash::HashMap;
use limiter_common::layout::queueing::MOST_DEPTH;
use serde::Deserialize;
use serde_with::{Map, serde_as};

use super::{
    cells::{checked_name, checked_rate, refuse_extra_cells, spelled_rate},
    heading::{Heading, Of, RateColumn},
};
use crate::{
    lists::{self, rows::Fault},
    policy::{Node, Rate, network::MAX_NODES},
    problem::Problem,
    quote::shown,
};

struct Written {
    line: u32,
    parent: String,
    node: Node,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Branch {
    download_bandwidth_mbps: f64,
    upload_bandwidth_mbps: f64,
    #[serde(default)]
    children: Branches,
}

/// Not a map, which would lose one of two nodes with the same name.
#[serde_as]
#[derive(Default, Deserialize)]
struct Branches(#[serde_as(as = "Map<_, _>")] Vec<(String, Branch)>);

/// Each node is followed by all that are below it. Also gives the file's warnings.
pub fn read_nodes(path: &Path) -> Result<(Vec<Node>, Vec<Problem>), Problem> {
    let name = shown(path);
    let text = lists::decode(&name, lists::bytes_of_file(path)?)?;
    let in_file = |fault: Fault| fault.in_file(&name, &text);
    let mut warnings = Vec::new();
    let written = match text.trim_start().starts_with('{') {
        true => from_json(&text),
        false => from_table(&text, &mut warnings),
    };
    let nodes = written.and_then(as_a_tree).map_err(in_file)?;
    Ok((nodes, warnings.into_iter().map(in_file).collect()))
}

pub fn position_of(nodes: &HashMap<&str, u16>, cell: &str) -> Result<u16, Problem> {
    let name = checked_name(cell)?;
    nodes.get(&*name).copied().ok_or_else(|| {
        let alike = nodes.keys().find(|known| known.to_lowercase() == name.to_lowercase());
        let remedy = alike
            .map_or("add it to the network's file, or leave the parent empty".into(), |known| {
                format!("write {known:?}")
            });
        Problem::new(format!("the network has no node named {name:?}"), remedy)
    })
}

fn from_table(text: &str, warnings: &mut Vec<Fault>) -> Result<Vec<Written>, Fault> {
    let (table, heading) = Heading::find(text, Of::Nodes)?;
    table.refuse_commented_rows(|cell| cell.trim().parse::<Rate>().is_ok())?;
    let mut written = Vec::new();
    table.each_row(|line, cells| {
        let here = |problem| Fault { line, problem };
        refuse_extra_cells(&table, cells).map_err(here)?;
        let cell = |position: usize| cells.get(position).copied().unwrap_or_default();
        let rate =
            |column: &RateColumn| spelled_rate(cell(column.position), column, &table).map_err(here);
        let rates = [rate(&heading.down)?, rate(&heading.up)?];
        add(&mut written, line, [cell(heading.name), heading.parent.map_or("", cell)], rates)
    })?;
    warnings.extend(heading.warnings);
    Ok(written)
}

fn from_json(text: &str) -> Result<Vec<Written>, Fault> {
    let Branches(tops) = serde_json::from_str(text).map_err(|error| {
        let remedy = "give each node downloadBandwidthMbps, uploadBandwidthMbps and any children";
        Fault::new(error.line() as u32, error.to_string(), remedy)
    })?;
    // JSON keeps no lines. So a node's is the last that has its name in quotes.
    let quoted = text.lines().zip(1..).flat_map(|(line, number)| {
        line.split('"').skip(1).step_by(2).map(move |name| (name, number))
    });
    let lines: HashMap<_, _> = quoted.collect();
    let mut left: Vec<_> = tops.iter().rev().map(|top| (top, "")).collect();
    let mut written = Vec::new();
    while let Some(((name, branch), parent)) = left.pop() {
        let rates = [branch.download_bandwidth_mbps, branch.upload_bandwidth_mbps]
            .map(|megabits| format!("{megabits}mbit"));
        add(&mut written, lines.get(name.as_str()).copied().unwrap_or(1), [name, parent], rates)?;
        left.extend(branch.children.0.iter().rev().map(|child| (child, name.as_str())));
    }
    Ok(written)
}

fn add(
    written: &mut Vec<Written>,
    line: u32,
    [name, parent]: [&str; 2],
    [down, up]: [String; 2],
) -> Result<(), Fault> {
    if written.len() == MAX_NODES {
        let cause = format!("there are more than {MAX_NODES} nodes");
        return Err(Fault::new(line, cause, "leave out those that are never full"));
    }
    let node = || {
        Ok(Node {
            name: checked_name(name)?,
            parent: None,
            down: checked_rate(&down, "down")?,
            up: checked_rate(&up, "up")?,
        })
    };
    written.push(Written {
        line,
        parent: parent.into(),
        node: node().map_err(|problem| Fault { line, problem })?,
    });
    Ok(())
}

fn as_a_tree(written: Vec<Written>) -> Result<Vec<Node>, Fault> {
    let mut positions = HashMap::default();
    for (position, Written { line, node, .. }) in (0..).zip(&written) {
        if positions.insert(&*node.name, position).is_some() {
            return Err(Fault::new(
                *line,
                format!("two nodes are named {:?}", node.name),
                "rename one of them",
            ));
        }
    }
    let mut children = vec![Vec::new(); written.len()];
    // Each with the new position of its parent, and its depth.
    let mut left = Vec::new();
    for (position, Written { line, parent, .. }) in written.iter().enumerate().rev() {
        if parent.is_empty() {
            left.push((position, None, 1));
            continue;
        }
        let parent =
            position_of(&positions, parent).map_err(|problem| Fault { line: *line, problem })?;
        children[usize::from(parent)].push(position);
    }
    let mut nodes = Vec::new();
    let mut is_reached = vec![false; written.len()];
    while let Some((position, parent, depth)) = left.pop() {
        let Written { line, node, .. } = &written[position];
        if depth > MOST_DEPTH {
            let cause = format!("{:?} is more than {MOST_DEPTH} nodes deep", node.name);
            return Err(Fault::new(*line, cause, "leave out a node above it that is never full"));
        }
        left.extend(
            children[position].iter().map(|child| (*child, Some(nodes.len() as u16), depth + 1)),
        );
        nodes.push(Node { parent, ..node.clone() });
        is_reached[position] = true;
    }
    let Some(below_a_cycle) = is_reached.iter().position(|is_reached| !is_reached) else {
        return Ok(nodes);
    };
    let parent_of = |position: usize, _| {
        position_of(&positions, &written[position].parent).map_or(position, usize::from)
    };
    let Written { line, node, .. } = &written[(0..written.len()).fold(below_a_cycle, parent_of)];
    let cause = format!("the parents of {:?} lead back to it, in a cycle", node.name);
    Err(Fault::new(*line, cause, "leave the parent of the topmost node empty"))
}
