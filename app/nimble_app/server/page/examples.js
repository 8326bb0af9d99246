export const EXAMPLES = {
  "Support ticket": {
    text: "I was charged twice for my subscription this month. This is the third time I have written, and I am furious. Refund the second payment today.",
    schema: {
      team: { type: "enum", description: "Which team should handle this message?", choices: ["billing", "shipping", "technical support"] },
      refund: { type: "boolean", description: "Does the writer ask for a refund?" },
      mood: { type: "score", description: "How does the writer feel?", levels: ["calm", "annoyed", "furious"] },
    },
  },
  "Tags and queues": {
    text: "I ordered a lamp last month. It came a week late. The shade was smashed.",
    schema: {
      team: { type: "enum", description: "Which team should handle this?", choices: ["billing", "shipping"], allow_none: true },
      queue: {
        type: "enum",
        description: "Which queue?",
        choices: ["refund", "invoice", "lost parcel", "broken item"],
        depends_on: "team",
        allowed: { billing: ["refund", "invoice"], shipping: ["lost parcel", "broken item"] },
      },
      tags: { type: "multi", description: "What went wrong?", choices: ["delay", "damage", "price"] },
    },
  },
  "Film review": {
    text: "A warm, funny and beautifully acted film. I left the cinema smiling.",
    schema: {
      positive: { type: "boolean", description: "Is the review positive?" },
      genre: { type: "enum", description: "What kind of film is it?", choices: ["comedy", "horror", "documentary"] },
    },
  },
  "客服工单": {
    text: "我的包裹已经两个星期没有到了，物流信息也一直没有更新。请尽快帮我查一下。",
    schema: {
      部门: { type: "enum", description: "这个问题应该由哪个部门处理？", choices: ["物流", "账单", "技术支持"] },
      紧急: { type: "boolean", description: "客户是否希望尽快处理？" },
    },
  },
  "商品评价": {
    text: "耳机音质很好，戴着也舒服，电池能用一整天，非常满意。",
    schema: {
      评价: { type: "score", description: "顾客对商品的评价如何？", levels: ["差", "一般", "好"] },
    },
  },
};
