"""First words for invented prompts, which steer a model to many kinds of request."""

import random

UNSTEERED_SHARE = 0.2
# Cuts the unlikely tail, where a small model stops making sense.
MIN_P = 0.02
OPENINGS = {
    "writing": [
        "Write a", "Write a short story about", "Write a poem about", "Write an email to",
        "Write a blog post about {topic}", "Write an essay on {topic}", "Compose a", "Draft a",
        "Create a", "Describe a", "Help me write", "Rewrite this paragraph", "Edit the following",
    ],
    "role play": [
        "Pretend you are", "Act as a", "Imagine you are", "You are a", "Take on the role of",
        "Suppose you are an expert in {topic}.", "Let's play a game.",
    ],
    "reasoning": [
        "Here is a riddle:", "Solve this logic puzzle:", "If", "Suppose that", "Which of these",
        "There are three", "What would happen if", "Is it true that", "Think step by step:",
    ],
    "maths": [
        "Solve", "Calculate the", "Find the", "What is the probability", "Prove that", "A store",
        "A farmer has", "{name} has", "{name} buys", "{name} earns $", "{name} is twice as",
        "Every day, {name}", "A train", "In a class of", "Given that", "A triangle",
    ],
    "code": [
        "Write a Python function", "Write a program", "Write a C++", "Write a JavaScript",
        "Write a SQL query", "Implement a", "Find the bug in this code:\n\n```", "Develop a",
        "How do I use", "Explain what this code does:\n\n```",
    ],
    "extraction": [
        "Extract the", "Classify the following", "Given the following data,", "Identify the",
        "Read the text below and", "Convert the following", "List the", "Analyze the following",
    ],
    "science and humanities": [
        "Explain", "Explain how", "Why do", "How does", "What are the", "Compare", "Discuss the",
        "What is the difference between", "In {topic},", "I am studying {topic}.",
        "I have a question about {topic}.", "What role did", "How has {topic}",
    ],
    "advice": [
        "How can I", "Can you", "I need", "I'm planning", "Give me", "Suggest", "What should I",
        "My", "I want to learn about {topic}.", "Please",
    ],
    "translation": [
        "Translate into {language}:", "Translate this {language} sentence into English:",
        "How do you say", "Translate from German: Die", "Translate from French: Le",
        "Translate from Spanish: El",
    ],
    "summaries": [
        "Summarize the following article.\n\n", "Give the main points of this text:\n\n",
        "Summarize this news story about {topic}:\n\n", "Shorten this report:\n\n{name}",
        "Read this passage about {topic}, then answer the question.\n\n",
    ],
    "facts": [
        "Who", "Who was the first", "Who wrote", "When did", "When was", "Where is", "Where did",
        "What is", "Which", "How many", "Tell me about", "who", "what", "when", "where",
    ],
}  # fmt: skip
BLANKS = {
    "topic": [
        "agriculture", "ancient history", "architecture", "art", "astronomy", "biology", "business",
        "chemistry", "climate", "cooking", "crime", "economics", "education", "engineering", "film",
        "finance", "football", "geography", "health", "law", "literature", "machine learning",
        "medicine", "modern history", "music", "nature", "philosophy", "physics", "politics",
        "psychology", "religion", "sport", "statistics", "technology", "television", "travel",
    ],
    "name": ["Aisha", "Ben", "Carlos", "Emma", "James", "Lily", "Maria", "Priya", "Tom", "Wei"],
    "language": ["Chinese", "French", "German", "Italian", "Portuguese", "Spanish"],
    "place": [
        "Berlin", "Cairo", "California", "Chicago", "Delhi", "Florida", "Lagos", "London",
        "Manchester", "Mexico", "New York", "Paris", "Scotland", "Sydney", "Texas", "Tokyo",
    ],
}  # fmt: skip


def choose_opening(chance: random.Random) -> str:
    if chance.random() < UNSTEERED_SHARE:
        return ""
    return fill_blanks(chance.choice(chance.choice(list(OPENINGS.values()))), chance)


def fill_blanks(text: str, chance: random.Random) -> str:
    return text.format_map({blank: chance.choice(words) for blank, words in BLANKS.items()})
