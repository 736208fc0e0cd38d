pub struct Memory;
pub struct Online;
