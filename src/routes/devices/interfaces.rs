//! The IP addresses that an endpoint listens on and publishes.

use tagwire_transports::ip::{self, IfAddr, Interface};

use super::{Devices, is_interface};
use crate::routes::opening::Missing;
use crate::settings::{Author, DeviceName};

impl Devices<'_> {
    /// The addresses to use with their interfaces' names, the best first; at least one.
    pub fn chosen(&self) -> Result<Vec<(String, IfAddr)>, Missing> {
        let listed = self.listed().map_err(Missing::Absent)?;
        let usable = listed.iter().filter_map(|it| Some((it.name.clone(), it.if_addr.ok()?)));
        let mut usable: Vec<_> = usable.collect();
        let list = &self.settings.devices;
        // A socket can be bound to one address, or to all that the host has.
        if let Some((first, _)) = usable.first().cloned()
            && list.iter().any(|name| name.covers_interface(&first))
            && usable.iter().all(|(name, _)| *name == first)
        {
            usable.truncate(1);
        }
        let flaw = |it: &Interface| Some(format!("{} is unusable: {}", it.name, it.if_addr.err()?));
        let flaws = listed.iter().filter_map(flaw).collect::<Vec<_>>().join("; ");
        let title = list.title();
        Err(match list.author {
            _ if !usable.is_empty() => return Ok(usable),
            _ if !flaws.is_empty() && !list.is_empty() => Missing::Failed(flaws),
            Author::Site(_) => Missing::Failed(format!(
                "{title} leaves this host no network interface; {}",
                self.list_interfaces()
            )),
            _ if list.is_empty() && list.unwanted.is_empty() => {
                Missing::Absent("no network interface is up".into())
            }
            _ => Missing::Absent(format!("{title} names no network interface")),
        })
    }

    /// What the list asks for, in its order.
    fn listed(&self) -> Result<Vec<Interface>, String> {
        let list = &self.settings.devices;
        let asks_for_all = list.author == Author::User && list.unwanted.is_empty();
        let is_confined = list.is_one_host && list.is_empty() && !asks_for_all;
        let mut allowed = self.interfaces.clone()?;
        allowed.retain(|it| {
            !list.unwanted.iter().any(|name| is_interface(name, it))
                && (!is_confined || it.if_addr.is_ok_and(|it| it.ip.is_loopback()))
        });
        if list.is_empty() {
            return Ok(ip::preferred(&allowed));
        }
        let take = |name: &DeviceName| {
            let named: Vec<_> = allowed.extract_if(.., |it| is_interface(name, it)).collect();
            let unusable = named.iter().filter(|it| it.if_addr.is_err()).cloned();
            ip::preferred(&named).into_iter().chain(unusable).collect::<Vec<_>>()
        };
        let mut listed: Vec<_> = list.iter().flat_map(take).collect();
        listed.iter_mut().flat_map(|it| &mut it.if_addr).for_each(|it| it.routed = true);
        Ok(listed)
    }
}
