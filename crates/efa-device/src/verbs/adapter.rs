//! Finding the adapters, and asking each what it is.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use ibverbs_sys::{ibv_port_attr, ibv_port_state};

use super::advice;
use super::ibv::{self, Context, EfaAttr, EfaCaps};
use crate::{AdapterAttr, Backend, Caps, DeviceAttr, Error, PciAddr};

/// An open RDMA device. All protection domains of a process share it.
#[derive(Debug)]
pub struct Adapter {
    pub context: Arc<Context>,
    pub name: String,
    pub attr: AdapterAttr,
    pub caps: Caps,
    /// `None` for a device of another make.
    pub efa: Option<EfaCaps>,
    pub gid_index: u8,
    pub max_cq_depth: usize,
}

/// The EFA adapters that work, and the devices that could not be asked whether they are one.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub adapters: Vec<Arc<Adapter>>,
    /// The name, and what went wrong.
    pub failures: Vec<(String, String)>,
}

/// Opening an adapter takes commands to its firmware, and programs call `fi_getinfo` many times.
/// The number is the process: a forked child cannot use its parent's contexts.
static g_census: Mutex<Option<(u32, Census)>> = Mutex::new(None);

/// Opens every EFA adapter, once.
pub fn census() -> Census {
    let mut known = g_census.lock().unwrap_or_else(PoisonError::into_inner);
    match known.take() {
        Some(ours) if ours.0 == std::process::id() => return known.insert(ours).1.clone(),
        // Closing them would act on the parent's.
        parents => std::mem::forget(parents),
    }
    let census = Census::take();
    if !census.adapters.is_empty() {
        *known = Some((std::process::id(), census.clone()));
    }
    census
}

impl Census {
    fn take() -> Self {
        let mut census = Self::default();
        let libefa = ibv::load_libefa();
        let names = names();
        if names.is_empty() || libefa.is_err() {
            return census;
        }
        for (name, context) in names.iter().zip(Context::construct_all(&names).unwrap_or_default())
        {
            match Adapter::construct(name, context, 0) {
                Ok(adapter) if adapter.efa.is_some() => census.adapters.push(Arc::new(adapter)),
                Ok(_) => tracing::debug!("{name} is not an EFA adapter"),
                Err(error) => census.failures.push((name.clone(), error.to_string())),
            }
        }
        census
    }
}

/// A kernel without RDMA makes listing fail, which comes to the same as an empty list.
fn names() -> Vec<String> {
    let list = ibverbs::devices().inspect_err(|error| tracing::debug!("no RDMA devices: {error}"));
    let names = list.iter().flatten().filter_map(|device| device.name());
    names.map(|name| name.to_string_lossy().into_owned()).collect()
}

impl Adapter {
    /// The device called `name`, of whatever make.
    pub fn construct_with_name(name: &str, gid_index: u8) -> Result<Self, Error> {
        let contexts = Context::construct_all(&[name.to_owned()]);
        Self::construct(name, contexts.and_then(|mut only| only.swap_remove(0)), gid_index)
    }

    fn construct(name: &str, context: io::Result<Context>, gid_index: u8) -> Result<Self, Error> {
        let context = context.map_err(advice::device)?;
        Self::query(name, context, gid_index).map_err(Error::os("query the adapter"))
    }

    fn query(name: &str, context: Context, gid_index: u8) -> io::Result<Self> {
        let efa = if ibv::load_libefa().is_ok() { context.efa_attr()? } else { None };
        let ((device, firmware), port) = (context.device_attr()?, context.port_attr()?);
        let count = |limit: i32| limit.max(0) as usize;
        let attr = AdapterAttr {
            gid: context.gid(gid_index)?,
            vendor_id: device.vendor_id,
            hardware_version: device.hw_ver,
            firmware,
            pci: PciAddr::of(&context.sysfs_path().join("device")),
            is_link_up: port.state == ibv_port_state::IBV_PORT_ACTIVE,
            link_speed: link_speed(port.active_speed, port.active_width),
            max_qp: count(device.max_qp),
            max_cq: count(device.max_cq),
            max_mr: count(device.max_mr),
            max_ah: count(device.max_ah),
            max_tx_depth: efa.map_or(count(device.max_qp_wr), |efa| efa.max_sq_wr as usize),
            max_rx_depth: efa.map_or(count(device.max_qp_wr), |efa| efa.max_rq_wr as usize),
            inline_size: efa.map_or(0, |efa| efa.inline_buf_size.into()),
        };
        Ok(Self {
            context: Arc::new(context),
            name: name.to_owned(),
            attr,
            caps: Caps { version: device.vendor_part_id, send_immediate: true, ..caps(efa, &port) },
            efa: efa.map(|efa| efa.caps),
            gid_index,
            max_cq_depth: count(device.max_cqe),
        })
    }

    pub fn has(&self, caps: EfaCaps) -> bool {
        self.efa.is_some_and(|efa| efa.contains(caps))
    }

    pub fn device_attr(&self) -> DeviceAttr {
        let (name, adapter) = (self.name.clone(), Some(self.attr.clone()));
        DeviceAttr { name, backend: Backend::Verbs, caps: self.caps, adapter }
    }
}

fn caps(efa: Option<EfaAttr>, port: &ibv_port_attr) -> Caps {
    let Some(efa) = efa else {
        return Caps { packet_size: 128 << port.active_mtu, ..Caps::default() };
    };
    let has_rdma = efa.caps.intersects(EfaCaps::RDMA_READ | EfaCaps::RDMA_WRITE);
    Caps {
        // EFA's packets are longer than any that `active_mtu` can name.
        packet_size: port.max_msg_sz as usize,
        rdma_read: efa.caps.contains(EfaCaps::RDMA_READ),
        rdma_write: efa.caps.contains(EfaCaps::RDMA_WRITE),
        unsolicited_write_recv: efa.caps.contains(EfaCaps::UNSOLICITED_WRITE_RECV),
        max_rdma_size: if has_rdma { efa.max_rdma_size as usize } else { 0 },
        ..Caps::default()
    }
}

/// In bits per second, from InfiniBand's codes for a lane's speed and for the number of lanes.
fn link_speed(speed: u8, width: u8) -> u64 {
    const MEGABITS: [u64; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    const LANES: [u64; 5] = [1, 4, 8, 12, 2];
    let decode = |table: &[u64], code: u8| table.get(code.trailing_zeros() as usize).copied();
    decode(&MEGABITS, speed).zip(decode(&LANES, width)).map_or(0, |(a, b)| a * b * 1_000_000)
}

#[test]
fn link_speeds_are_lanes_times_their_speed() {
    assert_eq!(link_speed(32, 2), 100_000_000_000);
    assert_eq!(link_speed(64, 4), 400_000_000_000);
    assert_eq!([link_speed(0, 2), link_speed(32, 0), link_speed(32, 64)], [0; 3]);
}
