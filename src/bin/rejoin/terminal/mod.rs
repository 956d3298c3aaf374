//! `rejoin chat` and `attach` in a terminal. One thread owns the screen: what is settled scrolls
//! away, and what may still change is drawn anew with the line that is being typed.

mod commands;
mod conversation;
mod editor;
mod form;
mod hidden;
mod keys;
mod markdown;
mod question;
mod queue;
mod screen;
mod table;
mod text;
mod tools;
mod view;

pub use self::conversation::run;
pub use self::hidden::read_hidden;
pub use self::screen::is_usable;
