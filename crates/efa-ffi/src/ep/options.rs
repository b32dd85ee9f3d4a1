//! Which options an endpoint has, and what they mean to the layers below.

use efa_ext::device::QpAttr;
use efa_ext::{DirectAttr, EpAttr, Mr, Settings};

use super::option::Changes::{self, Always, Never, UntilEnabled};
use super::option::{Opt, Type};
use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{Result, fail, require};
use crate::kind::{Kind, Limits};

/// The device retries for ever.
const RNR_FOREVER: usize = 7;

pub struct Options {
    all: Vec<Opt>,
    /// `FI_RM_DISABLED`: a receiver that is not ready fails the send.
    reports_rnr: bool,
    /// `FI_RX_CQ_DATA`.
    writes_take_recv: bool,
    /// The receive size that `fi_getinfo` reports unasked.
    default_rx_size: usize,
}

fn size(name: i32, value: usize, most: usize, changes: Changes) -> Opt {
    Opt { name, r#type: Type::Size, value, values: 0..=most, changes }
}

/// A size, which the application may promise to stay further below.
fn limit(name: i32, most: usize) -> Opt {
    size(name, most, most, Always)
}

/// 0 asks for the one in the settings.
fn depth(name: i32, asked: usize, default: usize) -> Opt {
    let value = if asked == 0 { default } else { asked };
    Opt { values: 1..=Settings::MAX_QUEUE, ..size(name, value, 0, UntilEnabled) }
}

fn switch(name: i32, value: bool, changes: Changes) -> Opt {
    Opt { name, r#type: Type::Bool, value: value.into(), values: 0..=1, changes }
}

/// Those that every kind of endpoint has.
fn common(domain: &Domain, info: &fi_info, caps: u64) -> Vec<Opt> {
    let (settings, device) = (domain.core.settings(), &domain.core.device().attr().caps);
    let (Limits { msg, rma, inject, .. }, is_rdm) = (domain.limits(), domain.kind == Kind::Rdm);
    let rnr_retry = if is_rdm { settings.qp_attr().rnr_retry.into() } else { RNR_FOREVER };
    let rdma = switch(
        FI_OPT_EFA_USE_DEVICE_RDMA,
        device.rdma_read && (settings.use_device_rdma || !is_rdm),
        UntilEnabled,
    );
    let needs_rdma = !is_rdm && caps & FI_RMA != 0;
    let unordered = |name| Opt { values: 0..=0, ..switch(name, false, Always) };
    vec![
        depth(FI_OPT_TX_SIZE, info.tx_attr.get().map_or(0, |tx| tx.size), settings.tx_size),
        depth(FI_OPT_RX_SIZE, info.rx_attr.get().map_or(0, |rx| rx.size), settings.rx_size),
        limit(FI_OPT_MAX_MSG_SIZE, msg),
        limit(FI_OPT_MAX_RMA_SIZE, rma),
        limit(FI_OPT_INJECT_MSG_SIZE, inject),
        limit(FI_OPT_INJECT_RMA_SIZE, inject.min(rma)),
        size(FI_OPT_EFA_RNR_RETRY, rnr_retry, RNR_FOREVER, UntilEnabled),
        switch(FI_OPT_SHARED_MEMORY_PERMITTED, caps & FI_LOCAL_COMM != 0, UntilEnabled),
        switch(FI_OPT_CUDA_API_PERMITTED, domain.has_hmem(), Always),
        Opt {
            r#type: Type::Int,
            ..size(FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_ENABLED, FI_HMEM_P2P_DISABLED, Always)
        },
        switch(FI_OPT_EFA_HOMOGENEOUS_PEERS, false, Always),
        switch(
            FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV,
            settings.use_unsolicited_write_recv,
            UntilEnabled,
        ),
        switch(FI_OPT_EFA_EMULATED_READ, false, Never),
        switch(FI_OPT_EFA_EMULATED_WRITE, false, Never),
        unordered(FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES),
        unordered(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES),
        Opt { values: needs_rdma.into()..=(device.rdma_read || !is_rdm).into(), ..rdma },
    ]
}

/// Those that need the protocol.
fn of_rdm(domain: &Domain) -> [Opt; 6] {
    let Limits { msg, atomic, inject, .. } = domain.limits();
    let packet_size = domain.core.device().attr().caps.packet_size;
    [
        size(FI_OPT_MIN_MULTI_RECV, packet_size, usize::MAX, Always),
        limit(FI_OPT_MAX_TAGGED_SIZE, msg),
        size(FI_OPT_MAX_ATOMIC_SIZE, atomic, msg, Always),
        limit(FI_OPT_INJECT_TAGGED_SIZE, inject),
        limit(FI_OPT_INJECT_ATOMIC_SIZE, inject.min(atomic)),
        switch(FI_OPT_EFA_EMULATED_ATOMICS, true, Never),
    ]
}

/// Refuses what an endpoint cannot promise about an accelerator's memory.
fn check_hmem(domain: &Domain, name: i32, value: usize) -> Result {
    match (name, value) {
        (FI_OPT_CUDA_API_PERMITTED, _) if !domain.has_hmem() => {
            Err(fail(FI_EINVAL, "CUDA is not available to a domain without FI_HMEM"))
        }
        _ if !domain.has_hmem() => Ok(()),
        (FI_OPT_CUDA_API_PERMITTED, 0) | (FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_REQUIRED) => {
            Err(fail(FI_EOPNOTSUPP, "short messages reach a GPU through CUDA's copy calls"))
        }
        (FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED) => require(
            !Mr::may_reach_accelerators(domain.core.device().attr()),
            FI_EOPNOTSUPP,
            "regions are the domain's, so only FI_HMEM_DISABLE_P2P=1 keeps the adapter from them",
        ),
        _ => Ok(()),
    }
}

impl Options {
    pub fn new(domain: &Domain, info: &fi_info, caps: u64) -> Self {
        let mut all = common(domain, info, caps);
        if domain.kind == Kind::Rdm {
            all.extend(of_rdm(domain));
        }
        let reports_rnr =
            info.domain_attr.get().is_some_and(|it| it.resource_mgmt == FI_RM_DISABLED);
        let (writes_take_recv, default_rx_size) =
            (info.mode & FI_RX_CQ_DATA != 0, domain.core.settings().rx_size);
        let mut options = Self { all, reports_rnr, writes_take_recv, default_rx_size };
        options.derive(domain);
        options
    }

    pub fn find(&mut self, name: i32) -> Option<&mut Opt> {
        self.all.iter_mut().find(|option| option.name == name)
    }

    /// Takes a value that its own option allows, unless something else forbids it.
    pub fn set(&mut self, domain: &Domain, name: i32, value: usize) -> Result {
        if name == FI_OPT_EFA_USE_DEVICE_RDMA && domain.kind == Kind::Rdm {
            let is_known = domain.fabric.api_version() >= version(1, 18);
            require(is_known, FI_ENOPROTOOPT, "FI_OPT_EFA_USE_DEVICE_RDMA needs API 1.18")?;
            let is_free = std::env::var_os("FI_EFA_USE_DEVICE_RDMA").is_none_or(|it| it.is_empty());
            let agrees = is_free || domain.core.settings().use_device_rdma == (value != 0);
            require(agrees, FI_EINVAL, "FI_EFA_USE_DEVICE_RDMA says otherwise")?;
        }
        check_hmem(domain, name, value)?;
        self.store(name, value);
        self.derive(domain);
        Ok(())
    }

    pub fn min_multi_recv(&self) -> usize {
        self.get(FI_OPT_MIN_MULTI_RECV)
    }

    /// Only a size that the program has chosen limits its receives.
    fn rx_size(&self) -> Option<usize> {
        Some(self.get(FI_OPT_RX_SIZE)).filter(|&size| size != self.default_rx_size)
    }

    pub fn rdm_attr(&self, may_sleep: bool) -> EpAttr {
        EpAttr::default()
            .tx_size(self.get(FI_OPT_TX_SIZE))
            .rx_size(self.rx_size())
            // Permission does not overrule FI_EFA_ENABLE_SHM_TRANSFER.
            .shm((!self.is_on(FI_OPT_SHARED_MEMORY_PERMITTED)).then_some(false))
            .use_device_rdma(self.is_on(FI_OPT_EFA_USE_DEVICE_RDMA))
            .homogeneous_peers(self.is_on(FI_OPT_EFA_HOMOGENEOUS_PEERS))
            .rnr_retry(self.get(FI_OPT_EFA_RNR_RETRY) as u8)
            .unsolicited_write_recv(self.is_on(FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV))
            .may_sleep(may_sleep)
            .reports_rnr(self.reports_rnr)
    }

    pub fn direct_attr(&self, kind: Kind, may_sleep: bool) -> DirectAttr {
        let is_unsolicited = self.is_on(FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV);
        DirectAttr::default()
            .kind(kind.qp_kind())
            .has_prefix(kind == Kind::Dgram)
            .rx_size(self.rx_size())
            .rnr_retry(self.get(FI_OPT_EFA_RNR_RETRY) as u8)
            .unsolicited_write_recv(is_unsolicited && !self.writes_take_recv)
            .may_sleep(may_sleep)
            .writes_take_recv(self.writes_take_recv)
    }

    pub fn lent_attr(&self) -> QpAttr {
        let direct = self.direct_attr(Kind::Direct, false);
        QpAttr::default()
            .tx_depth(self.get(FI_OPT_TX_SIZE))
            .rx_depth(self.get(FI_OPT_RX_SIZE))
            .rnr_retry(direct.rnr_retry)
            .unsolicited_write_recv(direct.unsolicited_write_recv == Some(true))
    }

    /// Brings the options that can only be read up to date.
    fn derive(&mut self, domain: &Domain) {
        let device = &domain.core.device().attr().caps;
        let uses_rdma = self.is_on(FI_OPT_EFA_USE_DEVICE_RDMA);
        let emulates = |has: bool| usize::from(domain.kind == Kind::Rdm && !(uses_rdma && has));
        self.store(FI_OPT_EFA_EMULATED_READ, emulates(device.rdma_read));
        self.store(FI_OPT_EFA_EMULATED_WRITE, emulates(device.rdma_write));
    }

    fn store(&mut self, name: i32, value: usize) {
        self.find(name).into_iter().for_each(|option| option.value = value);
    }

    fn get(&self, name: i32) -> usize {
        self.all.iter().find(|option| option.name == name).map_or(0, |option| option.value)
    }

    fn is_on(&self, name: i32) -> bool {
        self.get(name) != 0
    }
}
