"""Writes a text classifier with no script, and requests with its pipeline's answers, to /out."""

import json

import transformers

from benchmarks.serving.programs.case_files import JSON, OUT, write_cases

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Most scores are close to 1, and a coarser check could not tell them apart.
TOLERANCE = 1e-5
REVIEWS = """
The parcel came on Tuesday, and the box was a little dented but nothing inside was broken.
It does the job, more or less.
I ordered the blue one and got the green one, which I have decided to keep.
Not bad for the price.
The battery lasts about a day if you leave the screen dim and do not play any games on it.
Setting it up took an hour, but it has worked ever since.
My daughter likes it more than I do.
The second half of the film is slower than the first, though the ending nearly makes up for it.
We had to wait for a table, and then the soup was excellent.
Smaller than it looks in the picture.
Support answered on the third day and sent a new cable without asking for the old one back.
I would probably buy it again.
The room was clean and quiet, but breakfast was over by the time that we came down at nine.
It is louder than my old one and twice as quick.
The plot makes little sense, and I enjoyed most of it anyway.
The handle came loose after a month of daily use, so I glued it, and it has held for a year now.
Fine for short trips.
The instructions are only pictures, some of which show a different model.
Everyone at the office asked me where I had found it.
You get what you pay for, and I did not pay very much.
After the last update the app opens faster, but it forgets my password about once a week.
A long book that could have been a good short one.
The colour faded in the first wash, although it still fits well.
The driver rang ahead and carried it up three flights of stairs.
""".strip().splitlines()

if __name__ == "__main__":
    classifier = transformers.pipeline("text-classification", MODEL)
    classifier.save_pretrained(OUT / "classifier/model")
    bodies = [json.dumps({"inputs": each}).encode() for each in REVIEWS]
    write_cases("classifier", JSON, bodies, list(map(classifier, REVIEWS)), TOLERANCE)
