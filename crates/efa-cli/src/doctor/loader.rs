//! Loads libraries to see what the dynamic loader and libfabric really choose.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::{fs, ptr};

use anyhow::{Context, Result, anyhow};
use libloading::Library;
use serde::{Deserialize, Serialize};

/// `FI_MR_LOCAL`, `_VIRT_ADDR`, `_ALLOCATED` and `_PROV_KEY`: all that either provider asks for.
const MR_MODE: u32 = 4 | 16 | 32 | 64;

// Prefixes of libfabric's structures, which are the same in every release since 1.5.

#[repr(C)]
struct Info {
    _next: usize,
    _caps: u64,
    _mode: u64,
    _addr_format: u32,
    _addresses_to_ep_attr: [usize; 8],
    domain_attr: *mut DomainAttr,
    fabric_attr: *mut FabricAttr,
}

#[repr(C)]
struct DomainAttr {
    _domain_and_name: [usize; 2],
    _threading_to_av_type: [u32; 5],
    mr_mode: u32,
}

#[repr(C)]
struct FabricAttr {
    _fabric_and_name: [usize; 2],
    prov_name: *const c_char,
}

#[repr(C)]
struct Fid {
    _class_and_context: [usize; 2],
    ops: *const FidOps,
}

#[repr(C)]
struct FidOps {
    _size: usize,
    close: unsafe extern "C" fn(*mut Fid) -> c_int,
    _bind_and_control: [usize; 2],
    ops_open: unsafe extern "C" fn(*mut Fid, Text, u64, *mut *const Query, *mut c_void) -> c_int,
}

type Text = *const c_char;
/// The only member of `struct fi_efa_feature_ops`.
type Query = unsafe extern "C" fn(Text) -> bool;
type Version = unsafe extern "C" fn() -> u32;
type Dupinfo = unsafe extern "C" fn(*const Info) -> *mut Info;
type Getinfo = unsafe extern "C" fn(u32, Text, Text, u64, *const Info, *mut *mut Info) -> c_int;
type FabricOpen = unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fid, *mut c_void) -> c_int;

/// A loaded libfabric, and the provider that it gives a program that asks for `efa`.
#[derive(Serialize, Deserialize)]
pub struct Libfabric {
    pub version: String,
    pub file: String,
    pub efa: Option<Provider>,
}

#[derive(Serialize, Deserialize)]
pub struct Provider {
    /// The file that has the provider's code, which is libfabric's own if it is built in.
    pub file: String,
    pub is_ours: bool,
}

/// Loads a library for good: its constructors may have registered callbacks with other libraries.
pub fn load(name: impl AsRef<OsStr>) -> Result<ManuallyDrop<Library>> {
    // SAFETY: the user's own programs load this library too, so its constructors are trusted.
    Ok(ManuallyDrop::new(unsafe { Library::new(name) }?))
}

/// Returns the file in which the library `name` finds `function`.
pub fn locate(name: &str, function: &str) -> Result<PathBuf> {
    // SAFETY: the symbol is not called or dereferenced, so its type does not matter.
    file_at(unsafe { *load(name)?.get::<*const c_void>(function.as_bytes())? }.addr())
}

/// Asks libfabric for `efa`. It leaks the hints and the list, since the process is about to exit.
pub fn libfabric(name: &OsStr) -> Result<Libfabric> {
    let library = load(name)?;
    // SAFETY: each function has the type and the contract that libfabric's manual gives it.
    // `fi_dupinfo` gives zeroed hints with all their parts, or null.
    unsafe {
        let version = *library.get::<Version>(b"fi_version")?;
        let hints = library.get::<Dupinfo>(b"fi_dupinfo")?(ptr::null());
        let hints = hints.as_mut().context("libfabric is out of memory")?;
        (*hints.domain_attr).mr_mode = MR_MODE;
        (*hints.fabric_attr).prov_name = c"efa".as_ptr();
        let getinfo = library.get::<Getinfo>(b"fi_getinfo")?;
        let open = library.get::<FabricOpen>(b"fi_fabric")?;
        let (mut info, mut fabric) = (ptr::null_mut(), ptr::null_mut());
        let is_open = getinfo(version(), ptr::null(), ptr::null(), 0, hints, &mut info) == 0
            && open((*info).fabric_attr, &mut fabric, ptr::null_mut()) == 0;
        Ok(Libfabric {
            version: format!("{}.{}", version() >> 16, version() & 0xffff),
            file: file_at(version as usize)?.display().to_string(),
            efa: is_open.then(|| identify(fabric)).transpose()?,
        })
    }
}

/// Identifies the provider of `fabric`, and closes it.
///
/// # Safety
/// `fabric` is an open fabric, and is not used afterwards.
unsafe fn identify(fabric: *mut Fid) -> Result<Provider> {
    const TABLE: &CStr = c"efa feature ops";
    // SAFETY: an open fabric has valid `ops`, and the table "efa feature ops" starts with a
    // `Query`.
    unsafe {
        let (ops, mut query) = (&*(*fabric).ops, ptr::null());
        let is_ours = (ops.ops_open)(fabric, TABLE.as_ptr(), 0, &mut query, ptr::null_mut()) == 0
            && (*query)(c"efa-rs".as_ptr());
        let file = file_at(ops.close as usize);
        (ops.close)(fabric);
        Ok(Provider { file: file?.display().to_string(), is_ours })
    }
}

/// Returns the file that is mapped at `address`, with symbolic links resolved.
fn file_at(address: usize) -> Result<PathBuf> {
    let maps = fs::read("/proc/self/maps").context("cannot read /proc/self/maps")?;
    let file = String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
        (start?..end?).contains(&address).then_some(line[line.find('/')?..].into())
    });
    file.ok_or_else(|| anyhow!("no file is mapped at {address:#x}"))
}
