//! `tagwire info`: what a job started in this environment would run with.

use std::process::ExitCode;

use serde_json::{Value, json};
use tagwire::Settings;
use tagwire::raw::Survey;
use tagwire::raw::ip::Interface;
use tagwire::raw::rdma::device::LinkLayer;
use tagwire::raw::rdma::device::verbs::{DeviceInfo, PortInfo};

use crate::Result;

/// Show this host's transports, RDMA ports and network interfaces, and each setting with its value and its default.
///
/// The exit status is 1 if a transport that TAGWIRE_TRANSPORTS lists is unusable, or the devices
/// that TAGWIRE_DEVICES lists are, so it can be a node's health check.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  TAGWIRE_TRANSPORTS=shm,rc tagwire info --json")]
pub struct Args {
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let host = crate::hosts::identity();
    let mut object = json!({ "version": env!("CARGO_PKG_VERSION"), "host": host.lines().next() });
    let found =
        Settings::from_env().map_err(Into::into).and_then(|it| Ok((Survey::take(&it)?, it)));
    let problems = match &found {
        Ok((survey, _)) => survey.unmet.clone(),
        Err(error) => vec![tagwire::Error::to_string(error)],
    };
    if args.json {
        found.iter().for_each(|(survey, settings)| describe(&mut object, survey, settings));
        object["ok"] = json!(problems.is_empty());
        object["problems"] = json!(problems);
        crate::print(&format!("{object:#}\n"))?;
    } else if let Ok((survey, settings)) = found {
        crate::print(&text(survey, &settings))?;
    }
    problems.iter().for_each(crate::complain);
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// An object that has `usable`, and `reason` if that is false.
fn judged(mut object: Value, obstacle: Option<impl ToString>) -> Value {
    object["usable"] = json!(obstacle.is_none());
    obstacle.into_iter().for_each(|why| object["reason"] = json!(why.to_string()));
    object
}

fn describe(object: &mut Value, survey: &Survey, settings: &Settings) {
    let transport = |(name, state): &(&str, std::result::Result<String, String>)| {
        judged(json!({ "name": name, "where": state.as_ref().ok() }), state.as_ref().err())
    };
    let interface = |Interface { name, if_addr }: &Interface| {
        let (address, mtu) = if_addr.ok().map(|it| (it.to_string(), it.mtu)).unzip();
        judged(json!({ "name": name, "address": address, "mtu": mtu }), if_addr.err())
    };
    let setting =
        |it: tagwire::SettingInfo| (it.name, json!({ "value": it.value, "default": it.default }));
    object["transports"] = survey.transports.iter().map(transport).collect();
    object["ports"] =
        survey.devices.iter().flatten().flat_map(|it| port_objects(it, survey)).collect();
    object["interfaces"] = survey.interfaces.iter().map(interface).collect();
    object["left_out"] = json!(survey.left_out);
    object["registration_cache_bytes"] =
        json!(survey.cache.as_ref().and_then(|it| it.as_ref().ok()));
    object["settings"] = settings.describe().into_iter().map(setting).collect();
}

fn port_objects(DeviceInfo { name, numa_node, ports }: &DeviceInfo, survey: &Survey) -> Vec<Value> {
    let of_port = |port: &PortInfo| {
        let name = format!("{name}:{}", port.number);
        let object = json!({
            "data_path": survey.data_paths.iter().find(|it| it.0 == name).map(|it| it.1),
            "name": name,
            "link": port.link.to_string(),
            "mtu": port.mtu.bytes(),
            "megabits": port.megabits,
            "numa_node": numa_node,
            "address": address(port),
            "xrc": port.xrc.is_ok(),
        });
        judged(object, port.usable.as_ref().err())
    };
    match ports {
        Ok(ports) => ports.iter().map(of_port).collect(),
        Err(why) => vec![judged(json!({ "name": name }), Some(why))],
    }
}

fn text(survey: Survey, settings: &Settings) -> String {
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
    sections.join("\n")
}

const PORT_HEADINGS: [&str; 8] =
    ["PORT", "LINK", "MTU", "SPEED", "NUMA", "ADDRESS", "XRC", "STATE"];

fn address(port: &PortInfo) -> String {
    let address = match (port.link, port.gid) {
        (LinkLayer::InfiniBand, _) => format!("LID {}, P_Key {}", port.lid, port.pkey),
        (LinkLayer::Efa, Some(it)) => it.gid.to_string(),
        (_, Some(it)) => format!("{} ({}, GID {})", it.gid, it.kind, it.index),
        (_, None) => "-".into(),
    };
    address + &port.traffic_class.map_or(String::new(), |class| format!(", class {class}"))
}

fn port_rows(DeviceInfo { name, numa_node, ports }: &DeviceInfo) -> Vec<[String; 8]> {
    let node = numa_node.map_or("-".into(), |node| node.to_string());
    let row = |port: &PortInfo| {
        [
            format!("{name}:{}", port.number),
            port.link.to_string(),
            port.mtu.bytes().to_string(),
            format!("{} Gb/s", f64::from(port.megabits) / 1000.0),
            node.clone(),
            address(port),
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
