//! Values at fixed places, in pages that are freed as they empty.
//!
//! One vector could give nothing back after a burst while a single late value stood at its end.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// Large enough for a short table of pages, small enough that a straggler pins little.
const PAGE: usize = 128;

/// Where a value is. It may be given to another once the value is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(NonZeroU32);

impl Place {
    fn new(page: usize, slot: usize) -> Self {
        let number = u32::try_from(page * PAGE + slot + 1).ok().and_then(NonZeroU32::new);
        Self(number.expect("memory runs out before four billion calls wait"))
    }

    fn page_and_slot(self) -> (usize, usize) {
        let index = self.0.get() as usize - 1;
        (index / PAGE, index % PAGE)
    }
}

#[derive(Debug)]
struct Page<T> {
    slots: Vec<Option<T>>,
    /// A bit for each slot in use.
    used: u128,
}

#[derive(Debug)]
pub(crate) struct Slab<T> {
    pages: Vec<Page<T>>,
    /// The pages that are not full.
    with_room: Vec<usize>,
    len: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), with_room: Vec::new(), len: 0 }
    }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, value: T) -> Place {
        let number = self.with_room.pop().unwrap_or_else(|| {
            self.pages.push(Page { slots: Vec::new(), used: 0 });
            self.pages.len() - 1
        });
        let page = &mut self.pages[number];
        let slot = page.used.trailing_ones() as usize;
        match page.slots.get_mut(slot) {
            Some(vacant) => *vacant = Some(value),
            None => page.slots.push(Some(value)),
        }
        page.used |= 1 << slot;
        if page.used != u128::MAX {
            self.with_room.push(number);
        }
        self.len += 1;
        Place::new(number, slot)
    }

    pub fn remove(&mut self, place: Place) -> T {
        let (number, slot) = place.page_and_slot();
        let page = &mut self.pages[number];
        let value = page.slots[slot].take().expect("the place is in use");
        if page.used == u128::MAX {
            self.with_room.push(number);
        }
        page.used &= !(1 << slot);
        // The first page stays, so that a short queue does not allocate at every turn.
        if page.used == 0 && number > 0 {
            page.slots = Vec::new();
        }
        self.len -= 1;
        if self.len == 0 && self.pages.len() > 1 {
            *self = Self::default();
        }
        value
    }
}

impl<T> Index<Place> for Slab<T> {
    type Output = T;

    fn index(&self, place: Place) -> &T {
        let (page, slot) = place.page_and_slot();
        self.pages[page].slots[slot].as_ref().expect("the place is in use")
    }
}

impl<T> IndexMut<Place> for Slab<T> {
    fn index_mut(&mut self, place: Place) -> &mut T {
        let (page, slot) = place.page_and_slot();
        self.pages[page].slots[slot].as_mut().expect("the place is in use")
    }
}
