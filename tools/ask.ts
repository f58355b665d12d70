// Prompts the user with one or more questions and returns typed answers.
import type { TerminalIO, Tool } from 'pipechat'
import { type Answer, askQuestion, type Question, questionFault, startOrAll } from 'pipechat/kit'

export default {
  description: 'Ask the user. Returns the answers in order, null where cancelled.',
  parameters: {
    type: 'object',
    properties: {
      questions: {
        type: 'array',
        items: {
          type: 'object',
          properties: {
            message: { type: 'string' },
            type: { type: 'string', enum: ['text', 'number', 'confirm', 'select', 'multiselect'] },
            options: { type: 'array', items: { type: 'string' } },
            default: {},
            min: { type: 'number' },
            max: { type: 'number' },
          },
          required: ['message'],
        },
      },
    },
    required: ['questions'],
  },
  readOnly: true,
  interactive: true,

  pre({ questions }, context) {
    if (context.env('TERM') === 'dumb')
      throw new Error('Cannot render a form with TERM=dumb. Ask in your reply instead')
    if (questions.length === 0) throw new Error('`questions` is empty. Expected at least one question.')
    for (const [index, question] of questions.entries()) {
      const validationError = questionFault(question)
      if (validationError) throw new Error(`Question ${index + 1}: ${validationError}`)
    }
    return { summary: questions.length > 1 ? `${questions.length} questions` : questions[0]?.message.split('\n')[0] }
  },

  run({ questions }, context) {
    const { terminal, signal } = context
    if (!terminal) throw new Error('Cannot prompt the user: no terminal is available.')
    return terminal.use(async (io) => {
      const answers = await askQuestions(questions, io, signal)
      signal.throwIfAborted()
      return startOrAll(JSON.stringify(questions.map((_, index) => answers[index] ?? null)), context)
    })
  },
} satisfies Tool<{ questions: Question[] }>

/** Stops at the first cancelled question and returns the preceding answers. */
async function askQuestions(questions: Question[], io: TerminalIO, signal: AbortSignal): Promise<Answer[]> {
  const answers: Answer[] = []
  for (const question of questions) {
    const answer = await askQuestion(question, io, signal)
    if (answer === undefined) break
    answers.push(answer)
  }
  return answers
}
