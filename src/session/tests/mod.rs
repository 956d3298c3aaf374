mod offering;
mod seam;
mod table;
