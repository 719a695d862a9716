//! The variant pack: the addresses and shapes of one execution. hipDNN's frontend makes a new one for every call.

use std::ptr;

use ferrodnn::{Plan, Result, ShapeOverride};
use ferrodnn_graph::abi::{attribute, status, tag};
use ferrodnn_graph::ensure;

use super::{Draft, Given, Wanted, no_such_attribute};

/// It is the same before and after finalizing. Addresses are kept as numbers, which threads may share.
#[derive(Default)]
pub struct VariantPack {
    uids: Vec<i64>,
    addresses: Vec<usize>,
    workspace: usize,
    resized_uids: Vec<i64>,
    ranks: Vec<i64>,
    dims: Vec<i64>,
    strides: Vec<i64>,
}

impl VariantPack {
    pub fn addresses(&self) -> impl Iterator<Item = (i64, *mut u8)> {
        self.uids.iter().copied().zip(self.addresses.iter().copied().map(ptr::with_exposed_provenance_mut))
    }

    pub fn workspace(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.workspace)
    }

    pub fn overrides(&self, plan: &Plan) -> Result<Vec<ShapeOverride>> {
        let Self { resized_uids: uids, ranks, dims, strides, .. } = self;
        if [uids, ranks, dims, strides].iter().all(|list| list.is_empty()) {
            return Ok(Vec::new());
        }
        ensure!(plan.is_override_shape_enabled(), Unsupported, "the plan's graph does not enable shape overrides");
        ensure!(uids.len() == ranks.len(), "there are {} override ids and {} lengths", uids.len(), ranks.len());
        let are_in_range = ranks.iter().all(|rank| (1..=u32::MAX.into()).contains(rank));
        ensure!(are_in_range, Backend(status::BAD_PARAM_OUT_OF_BOUND), "an override length is out of range");
        let total = ranks.iter().fold(0_usize, |total, &rank| total.saturating_add(rank as usize));
        ensure!([dims.len(), strides.len()] == [total; 2], "the override shapes and strides must each total {total}");
        let mut end = 0;
        let next = |(&uid, &rank): (&i64, &i64)| {
            let axes = end..end + rank as usize;
            end = axes.end;
            ShapeOverride::new(uid, &dims[axes.clone()], &strides[axes])
        };
        Ok(uids.iter().zip(ranks).map(next).collect())
    }
}

impl Draft for VariantPack {
    type Final = Self;
    const NAME: &str = "a variant pack";
    const FINALIZES_AGAIN: bool = true;

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        let integers = || given.list(tag::INT64).map(Vec::from);
        match attribute {
            attribute::VARIANT_PACK_UNIQUE_IDS => self.uids = integers()?,
            attribute::VARIANT_PACK_DATA_POINTERS => self.addresses = given.list(tag::VOID_PTR)?.to_vec(),
            attribute::VARIANT_PACK_WORKSPACE => self.workspace = given.one(tag::VOID_PTR)?,
            attribute::VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT => self.resized_uids = integers()?,
            attribute::VARIANT_PACK_OVERRIDE_LENGTHS_EXT => self.ranks = integers()?,
            attribute::VARIANT_PACK_OVERRIDE_SHAPES_EXT => self.dims = integers()?,
            attribute::VARIANT_PACK_OVERRIDE_STRIDES_EXT => self.strides = integers()?,
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<Self> {
        let (uids, addresses) = (self.uids.len(), self.addresses.len());
        ensure!(uids == addresses && uids > 0, "the variant pack has {uids} uids and {addresses} pointers");
        Ok(std::mem::take(self))
    }

    fn get(pack: &Self, attribute: i32, wanted: Wanted) -> Result<()> {
        wanted.check_has_buffer()?;
        match attribute {
            attribute::VARIANT_PACK_UNIQUE_IDS => wanted.list(tag::INT64, &pack.uids),
            attribute::VARIANT_PACK_DATA_POINTERS => {
                wanted.check_has_count().and_then(|()| wanted.list(tag::VOID_PTR, &pack.addresses))
            }
            attribute::VARIANT_PACK_WORKSPACE => wanted.strict(tag::VOID_PTR, pack.workspace),
            attribute::VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT => wanted.list(tag::INT64, &pack.resized_uids),
            attribute::VARIANT_PACK_OVERRIDE_LENGTHS_EXT => wanted.list(tag::INT64, &pack.ranks),
            attribute::VARIANT_PACK_OVERRIDE_SHAPES_EXT => wanted.list(tag::INT64, &pack.dims),
            attribute::VARIANT_PACK_OVERRIDE_STRIDES_EXT => wanted.list(tag::INT64, &pack.strides),
            _ => Err(no_such_attribute(attribute)),
        }
    }
}
