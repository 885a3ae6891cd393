//! `tagwire info`: what a job started in this environment would run with.

use std::process::ExitCode;

use tagwire::Settings;
use tagwire::raw::Survey;
use tagwire::raw::ip::Interface;
use tagwire::raw::rdma::device::LinkLayer;
use tagwire::raw::rdma::device::verbs::{DeviceInfo, PortInfo};

use crate::Result;

/// Show this host's transports, RDMA ports and network interfaces, and each setting with its value and its default.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  TAGWIRE_UNEXPECTED_LIMIT=64M tagwire info")]
pub struct Args {}

pub fn main() -> Result<ExitCode> {
    let settings = Settings::from_env()?;
    let survey = Survey::take(&settings)?;
    let mut sections = vec![format!("tagwire {}\n", env!("CARGO_PKG_VERSION"))];
    sections.push(table(
        ["TRANSPORT", "STATE"],
        survey.transports.into_iter().map(|(name, state)| match state {
            Ok(if_addr) => [name.into(), format!("usable {if_addr}")],
            Err(why) => [name.into(), format!("unusable: {why}")],
        }),
    ));
    sections.push(match survey.devices {
        Ok(devices) => table(PORT_HEADINGS, devices.iter().flat_map(port_rows)),
        Err(absent) => format!("No RDMA ports: {absent}\n"),
    });
    if !survey.data_paths.is_empty() {
        let line = |(port, path): &(String, _)| format!("Data path of {port}: {path}\n");
        sections.push(survey.data_paths.iter().map(line).collect());
    }
    sections.extend(survey.left_out.iter().map(|why| format!("Left out: {why}\n")));
    if !survey.interfaces.is_empty() {
        let rows = survey.interfaces.into_iter().map(interface_row);
        sections.push(table(["INTERFACE", "ADDRESS", "MTU", "STATE"], rows));
    }
    sections.extend(survey.cache.map(|cache| match cache {
        Ok(budget) => format!("Registration cache: up to {} KiB\n", budget >> 10),
        Err(why) => format!("Registration cache: {why}\n"),
    }));
    sections.push(table(
        ["SETTING", "VALUE", "DEFAULT", "MEANING"],
        (settings.describe().into_iter())
            .map(|it| [it.name.into(), it.value, it.default.into(), it.help.into()]),
    ));
    crate::print(&sections.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

const PORT_HEADINGS: [&str; 8] =
    ["PORT", "LINK", "MTU", "SPEED", "NUMA", "ADDRESS", "XRC", "STATE"];

fn port_rows(DeviceInfo { name, numa_node, ports }: &DeviceInfo) -> Vec<[String; 8]> {
    let node = numa_node.map_or("-".into(), |node| node.to_string());
    let row = |port: &PortInfo| {
        let address = match (port.link, port.gid) {
            (LinkLayer::InfiniBand, _) => format!("LID {}, P_Key {}", port.lid, port.pkey),
            (LinkLayer::Efa, Some(it)) => it.gid.to_string(),
            (_, Some(it)) => format!("{} ({}, GID {})", it.gid, it.kind, it.index),
            (_, None) => "-".into(),
        };
        let class = port.traffic_class.map_or(String::new(), |class| format!(", class {class}"));
        [
            format!("{name}:{}", port.number),
            port.link.to_string(),
            port.mtu.bytes().to_string(),
            format!("{} Gb/s", f64::from(port.megabits) / 1000.0),
            node.clone(),
            address + &class,
            if port.xrc.is_ok() { "yes" } else { "no" }.into(),
            port.usable
                .as_ref()
                .map_or_else(|why| format!("unusable: {why}"), |()| "active".into()),
        ]
    };
    match ports {
        Ok(ports) => ports.iter().map(row).collect(),
        Err(why) => {
            vec![
                [name, "-", "-", "-", &node, "-", "-", &format!("unusable: {why}")]
                    .map(String::from),
            ]
        }
    }
}

fn interface_row(Interface { name, if_addr }: Interface) -> [String; 4] {
    match if_addr {
        Ok(if_addr) => [name, if_addr.to_string(), if_addr.mtu.to_string(), "up".into()],
        Err(why) => [name, "-".into(), "-".into(), format!("unusable: {why}")],
    }
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let width = |at: usize| rows.iter().map(|row| row[at].len()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cells: String = (0..N).map(|at| format!("{:1$}  ", row[at], width(at))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
