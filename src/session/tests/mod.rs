mod seam;
mod table;
