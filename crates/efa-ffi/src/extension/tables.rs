//! The ops tables of `rdma/fi_efa.h`. Each starts with its size, and grows only at the end.

use std::ptr;

use super::{av, ep, memory};
use crate::abi::Slot;
use crate::object::Extension;
use crate::rails::mr::RailsMr;
use crate::rails::{self, Rails};

/// Declares the tables, and in tests lists their C signatures for `abi_check`. The argument names
/// only give the number of arguments.
macro_rules! extensions {
    (@any $argument:ident) => { _ };
    ($($constant:ident = $name:literal, $table:ident {
        $($slot:ident: $($function:ident)::+($($argument:ident),*),)*
    })*) => {
        $(pub const $constant: Extension = Extension::new($name, &[
            Slot(ptr::without_provenance(size_of::<Slot>() * ["size", $(stringify!($slot)),*].len())),
            $(Slot($($function)::+ as *const ()),)*
        ]);)*

        #[cfg(test)]
        pub fn signatures() -> Vec<Signatures> {
            fn spell<T: crate::abi::CType>(_: T) -> String {
                T::spelling()
            }
            vec![$((stringify!($constant), $constant, stringify!($table), vec![$((
                stringify!($slot),
                spell(
                    $($function)::+ as unsafe extern "C" fn($(extensions!(@any $argument)),*) -> _
                ),
            )),*])),*]
        }
    };
}

/// A table's macro name, the table, its structure's name, and each slot's name and C type.
#[cfg(test)]
type Signatures = (&'static str, Extension, &'static str, Vec<(&'static str, String)>);

extensions! {
    FI_EFA_FABRIC_OPS = "efa-rs fabric ops", fi_efa_ops_fabric {
        rails_open: Rails::open(fabric, attr, size, rails, context),
        mem_alloc: memory::alloc(fabric, len, buf),
        mem_free: memory::release(fabric, buf),
    }
    FI_EFA_AV_OPS = "efa-rs av ops", fi_efa_ops_av {
        warm_up: av::warm_up(av, ep, peers, count, timeout),
        peer_info: av::peer_info(av, ep, peer, info, size),
    }
    FI_EFA_EP_OPS = "efa-rs ep ops", fi_efa_ops_ep {
        stats: ep::stats(ep, stats, size),
        dump: ep::dump(ep, buf, len),
        count_immediates: ep::count_immediates(ep),
        expect: ep::expect(ep, immediate, count, context),
        landed: ep::landed(ep, immediate, count),
        set_landed: ep::set_landed(ep, immediate, count),
    }
    FI_EFA_RAILS_OPS = "efa-rs rails ops", fi_efa_ops_rails {
        count: rails::control::count(rails),
        getname: rails::control::getname(rails, addr, len),
        insert: rails::control::insert(rails, addr, len, peer),
        remove: rails::control::remove(rails, peer),
        mr_reg: RailsMr::open(rails, buf, len, access, iface, mr, context),
        mr_desc: rails::mr::desc(rails, mr, desc, len),
        segments: rails::post::segments(rails, op, transfer, segments, count),
        pages: rails::post::pages(rails, op, transfer, page_len, local, remote, count),
        send: rails::post::send(rails, buf, len, mr, peer, tag, context),
        recv: rails::post::recv(rails, buf, len, mr, peer, tag, ignore, context),
        expect: rails::post::expect(rails, immediate, count, context),
        landed: rails::post::landed(rails, immediate, count),
        set_landed: rails::post::set_landed(rails, immediate, count),
        cancel: rails::post::cancel(rails, context),
        wait: rails::read::wait(rails, entries, size, count, timeout),
        stats: rails::control::stats(rails, rail, stats, size),
        dump: rails::control::dump(rails, buf, len),
        discard: rails::post::discard(rails, peer, tag, ignore),
    }
}
