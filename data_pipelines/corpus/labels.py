"""What a story's markup can say of a character or a clue; corpus/README.md defines each label."""

PEOPLE = ("person", "man", "woman", "boy", "girl", "child", "old man", "old woman")
# COCO's classes, spelled as DETR spells them.
THINGS = (
    "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep",
    "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie",
    "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite", "baseball bat",
    "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle", "wine glass", "cup",
    "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli", "carrot",
    "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table",
    "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven",
    "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush",
)  # fmt: skip
CATEGORIES = (*PEOPLE, *THINGS, "other")

PLACES = (
    "left", "right", "leftmost", "rightmost", "centre", "edge", "front", "back", "top", "bottom",
    "left2", "left3", "left4", "left5", "right2", "right3", "right4", "right5",
    "top2", "bottom2", "front2", "sitting", "standing", "scene",
)  # fmt: skip
RELATIONS = (
    "leftof", "rightof", "ownleft", "ownright", "near", "far", "behind", "before", "facing",
    "above", "below", "between", "on", "under", "besides",
)  # fmt: skip
COMPARISONS = ("taller", "shorter", "larger", "smaller", "older", "younger")
LISTS = ("order", "reverse")
KINDS = ("look", "not", *PLACES, *RELATIONS, *COMPARISONS, *LISTS)

COUNTS = ("one", "two", "three", "all")
LEVELS = ("easy", "medium", "hard", "absent", *COUNTS[1:])
