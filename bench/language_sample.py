"""The model and the text on which the damage of quantizing is measured."""

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """\
The ferry left the harbour at six, before the bakery had opened and while the gulls still had \
the quay to themselves. Marta stood at the rail with a flask of tea and counted the buoys as \
they passed. Her grandfather had taught her that the red ones stay on your left when you come \
home, and she had never needed another rule.

Bread is made from flour, water, salt and yeast. The yeast feeds on sugars in the flour and \
gives off carbon dioxide, which the gluten traps in small bubbles. A slow rise in a cool room \
gives more flavour than a fast one beside the stove.

Question: A train travels 180 kilometres in two hours. How far does it go in five hours at the \
same speed?
Answer: It covers 90 kilometres each hour, so in five hours it goes 450 kilometres.

def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)

Dear Mr Okafor, thank you for your letter of 3 March. We are sorry that the table arrived with a \
cracked leg. A new one will be sent on Monday, and the driver will collect the old one at no \
cost to you.

The Moon has no light of its own. We see the half that the Sun shines on from a different angle \
each night, which is why it seems to grow and shrink over the course of a month.
"""
