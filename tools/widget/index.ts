import type { Tool } from 'pipechat'
import type { PreparedWidget, WidgetArgs } from './call.ts'

export default {
  description: 'Show a keyboard widget; returns what it emits. Read the widgets skill first.',
  parameters: {
    type: 'object',
    properties: {
      name: { type: 'string' },
      source: { type: 'string' },
      scope: { type: 'string', enum: ['user', 'project'] },
      props: { type: 'object' },
      follow: { type: 'string' },
    },
    required: ['name'],
  },
  interactive: true,
  pre: async (args, context) => (await import('./call.ts')).prepareWidget(args, context),
  run: async (preparedWidget, context) => (await import('./call.ts')).runWidget(preparedWidget, context),
} satisfies Tool<WidgetArgs, PreparedWidget>
